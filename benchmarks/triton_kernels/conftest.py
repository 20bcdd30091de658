"""`opspec fuzz` in a clone loads every conftest.py, so this one must load without Triton."""

import importlib.util
import sys
from pathlib import Path

if importlib.util.find_spec("triton"):
    sys.path.insert(0, str(Path(__file__).parent))
    importlib.import_module("planted_kernels")
