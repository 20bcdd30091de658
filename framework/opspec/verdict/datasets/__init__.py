"""Further data for a compiled case, chosen to show the mistakes that its ops invite."""
