"""MLIR's torch dialect, by way of the ATen table. Nothing in this package imports PyTorch."""

from opspec.frontends.torch.dialect import calls, values  # noqa: F401  (they register its ops)
