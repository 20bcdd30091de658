"""Judges each piece of a deep graph from the device's own inputs to it."""
