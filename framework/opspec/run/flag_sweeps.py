"""A target's `sweep`: a target for each combination of some flags' values."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

Value = str | bool | int | float
Combination = tuple[tuple[str, str], ...]  # each flag with its value; empty to leave it out
_MOST_COMBINATIONS = 256


def check_sweep(sweep: dict[str, list[Value]]) -> dict[str, list[Value]]:
    """Gives the sweep back, or raises ValueError for a bad flag or too many combinations."""
    for flag, values in sweep.items():
        if not re.fullmatch(r"-{0,2}\w[\w.-]*", flag):
            raise ValueError(f"a key is a flag with no value, such as --iree-opt-level: '{flag}'")
        if not values:
            raise ValueError(f"{flag} needs at least one value")
        if len({_name_value(value).lower() for value in values}) < len(values):
            raise ValueError(f"two values of {flag} would give their targets the same name")
    if (count := math.prod(map(len, sweep.values()))) > _MOST_COMBINATIONS:
        raise ValueError(f"{count:,} combinations are more than the limit of {_MOST_COMBINATIONS}")
    return sweep


def list_combinations(name: str, sweep: Mapping[str, Sequence[Value]]) -> dict[str, Combination]:
    """Each combination of a sweep's values, by its target's name, such as `tuned+O3+true`."""
    return {
        "+".join([name, *map(_name_value, values)]): tuple(
            zip(sweep, map(_format_value, values), strict=True)
        )
        for values in (itertools.product(*sweep.values()) if sweep else ())
    }


def format_flags(combination: Combination) -> list[str]:
    return [f"{flag}={value}" for flag, value in combination if value]


def _format_value(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name_value(value: Value) -> str:
    return re.sub(r"[^\w.-]", "_", _format_value(value)) or "unset"
