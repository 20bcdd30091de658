"""A kernel and its reference in PyTorch."""
