"""A PyTorch function or module as a program, by way of torch.export."""
