"""What works on cases and their outcomes, beyond running them."""
