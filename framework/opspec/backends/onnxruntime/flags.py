"""A target's flags for ONNX Runtime, which itself ignores in silence any that it does not know."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opspec.backends.binaries import has_text
from opspec_lowering.graph.errors import suggestion

LEVEL, DISABLED = "graph_optimization_level", "disabled_optimizers"
_LEVELS = ("disable_all", "enable_basic", "enable_extended", "enable_layout", "enable_all")
_OF_PROVIDER = "provider."
_ENTRY = re.compile(r"(session|optimization|mlas|ep)\.[\w.]+")
_SWITCH = re.compile(r"\.(disable|enable|use|allow|set|force|strict)_(?!specified)")


class Flags(NamedTuple):
    level: str  # a member of GraphOptimizationLevel
    entries: dict[str, str]  # of the session's configuration
    provider_options: dict[str, str]
    disabled: list[str]  # optimizers


def parse_flags(flags: Sequence[str]) -> Flags:
    entries = dict(flag.split("=", 1) for flag in flags)
    level = entries.pop(LEVEL, "enable_all")
    disabled = entries.pop(DISABLED, "").replace(",", " ").split()
    own = [key for key in entries if key.startswith(_OF_PROVIDER)]
    options = {key.removeprefix(_OF_PROVIDER): entries.pop(key) for key in own}
    return Flags(f"ORT_{level.upper()}", entries, options, disabled)


def find_fault(flags: Sequence[str], folder: Path, has_provider: bool) -> str:
    """Why one of them would have no effect; empty if each has one.

    It has no list of its keys, so each is looked for in the libraries of the package in `folder`.
    """
    libraries = sorted(folder.glob("onnxruntime/capi/*.so*"))

    def is_known(word: str) -> bool:
        return any(has_text(each, word.encode() + b"\0") for each in libraries)

    def check(key: str, value: str) -> str:
        if key == LEVEL:
            if value.lower() in _LEVELS and is_known(f"ORT_{value.upper()}"):
                return ""
            levels = (level for level in _LEVELS if is_known(f"ORT_{level.upper()}"))
            return f"{LEVEL} must be one of {', '.join(levels)}, got '{value}'"
        if key == DISABLED:
            return ""  # only a session can tell their names
        if key.startswith(_OF_PROVIDER):
            if not has_provider:
                return f"the CPU's provider takes no option, got '{key}'"
            option = key.removeprefix(_OF_PROVIDER)
            return "" if option and is_known(option) else f"no provider has the option '{option}'"
        if not _ENTRY.fullmatch(key) or not is_known(key):
            return f"it has no session entry '{key}'{suggestion(key, [LEVEL, DISABLED])}"
        if _SWITCH.search(key) and value not in ("0", "1"):
            return f"{key} must be 0 or 1, got '{value}'"
        return ""

    return next(filter(None, (check(*flag.split("=", 1)) for flag in flags)), "")
