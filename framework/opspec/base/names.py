"""Names and paths as ids and messages show them."""

import hashlib
import os
import re
from pathlib import Path

_LONGEST_STEM = 32


def make_safe(text: str) -> str:
    """Text that -k and every file system take. Different texts stay different."""
    cleaned = re.sub(r"[^\w.+-]", "_", text, flags=re.ASCII)
    return text if cleaned == text else f"{cleaned[:_LONGEST_STEM]}_{digest_briefly(text)}"


def digest_briefly(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def show_path(path: Path) -> str:
    """Relative to the working folder where it is inside it."""
    whole = Path(os.path.normpath(path.absolute()))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
