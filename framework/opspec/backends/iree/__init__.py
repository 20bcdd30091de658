"""IREE from outside: its tools, targets, compile cache and devices."""
