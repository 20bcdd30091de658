"""Specs: YAML with a sweep, read into cases; and a program printed as one."""
