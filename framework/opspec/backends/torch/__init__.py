"""PyTorch as a back end: eager, and compiled by Inductor."""
