"""The keys that a spec and a project's settings have in common."""

from typing import Annotated

from pydantic import AfterValidator

from opspec.base.models import UnknownKey
from opspec.errors import OpspecError
from opspec.program.liberties import liberties_named
from opspec.program.tolerance import Tolerance
from opspec_lowering.graph.dtypes import DTYPES, dtype_named
from opspec_lowering.graph.errors import suggestion


def _normalize_dtypes(tolerances: dict[str, Tolerance]) -> dict[str, Tolerance]:
    named = {}
    for word, tolerance in tolerances.items():
        dtype = dtype_named(word)
        if dtype is None:
            raise UnknownKey(word, f"'{word}' is not a dtype{suggestion(word, DTYPES)}")
        if dtype.name in named:
            raise UnknownKey(word, f"{dtype} has a tolerance already")
        named[dtype.name] = tolerance
    return named


def _check_liberties(written: list[str] | str) -> list[str]:
    try:
        return sorted(liberties_named(written))
    except OpspecError as error:
        raise ValueError(str(error)) from None


Allowed = Annotated[list[str] | str, AfterValidator(_check_liberties)]
Tolerances = Annotated[dict[str, Tolerance], AfterValidator(_normalize_dtypes)]
