"""Custom kernels: a Python function as the implementation of a spec, on a target of its own."""
