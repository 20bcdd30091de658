"""`opspec.check`: judges a kernel against the PyTorch function or module that it replaces.

`api.py` is the way in. The other modules import PyTorch.
"""
