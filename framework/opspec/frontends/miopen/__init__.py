"""MIOpenDriver command lines, each a convolution or a fusion."""
