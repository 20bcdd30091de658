"""A case and a target in, an outcome out."""
