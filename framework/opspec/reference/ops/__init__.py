"""The references, a family a file, named as in opspec_lowering.ops."""
