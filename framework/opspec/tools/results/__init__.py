"""A run's results as a file: merged, compared, grouped by cause and shown as a page."""
