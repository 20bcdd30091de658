"""Custom ops: a lowering onto the built-in ops, and a NumPy function as the reference."""
