"""Random valid graphs from the op registry, and what to do with those that fail."""
