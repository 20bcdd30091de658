"""This machine's processor."""

import platform
import re
from functools import cache
from pathlib import Path


@cache
def read_cpu_info(field: str = "model name") -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(rf"(?:{field})\s*: (.*)", info.read_text()) if info.is_file() else None
    return match[1] if match else platform.processor() or "CPU"
