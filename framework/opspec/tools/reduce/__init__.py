"""The smallest program that fails in the same way, and a report of it."""
