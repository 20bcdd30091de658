"""The keys of a spec. The JSON Schema for editors is generated from these records."""

from typing import Annotated, Any

from opspec.base.models import Model, UnknownKey, key
from opspec.errors import OpspecError
from opspec.program.liberties import LIBERTIES, liberties_named
from opspec.program.tolerance import Tolerance
from opspec_lowering.graph.dtypes import DTYPES, dtype_named
from opspec_lowering.graph.errors import suggestion

FORMAT_VERSION = 1
_NOT_IN_SPECS = {
    "flag": "; a spec sets no compiler flag: pass --flag, "
    "or put `flags` under [tool.opspec.targets.NAME] in pyproject.toml",
    "target": "; a spec runs on any target: choose them with --target",
}


def _by_dtype_name(tolerances: dict[str, Tolerance]) -> dict[str, Tolerance]:
    named = {}
    for word, tolerance in tolerances.items():
        dtype = dtype_named(word)
        if dtype is None:
            raise UnknownKey(word, f"'{word}' is not a dtype{suggestion(word, DTYPES)}")
        if dtype.name in named:
            raise UnknownKey(word, f"{dtype} has a tolerance already")
        named[dtype.name] = tolerance
    return named


def _liberties(written: list[str] | str) -> list[str]:
    try:
        return sorted(liberties_named(written))
    except OpspecError as error:
        raise ValueError(str(error)) from None


Allowed = Annotated[list[str] | str, _liberties]
Tolerances = Annotated[dict[str, Tolerance], _by_dtype_name]
Conditions = list[str | bool] | str | bool
Grid = dict[str, list[Any]]


class LevelKeys(Model):
    pick: str = key("all", "all, first(n), pairwise or random(n)")
    where: Conditions = key([], "Conditions that this level's cases also meet")


class SpecKeys(Model):
    """An opspec spec: an op graph, its data, and the sweep over them."""

    misplaced = _NOT_IN_SPECS

    version: int = key(FORMAT_VERSION, "The format version", ge=1)
    description: str | float = ""
    tags: list[str] | str = key([], "Words for pytest's -m")
    include: list[str] | str = key([], "Files whose `define` entries this one calls")
    define: dict[str, dict[str, Any] | str] = key(
        {}, "name(parameters) -> a subgraph; its last entry is its result"
    )
    sweep: Grid | list[Grid] = key([], "Variable -> values, crossed; or a list of such")
    let: dict[str, Any] = key({}, "Variable -> value or expression, in order")
    where: Conditions = key([], "A point that fails one of these is not a case")
    levels: dict[str, LevelKeys] = key({}, "Name -> which cases a run takes")
    inputs: dict[str, str] = key({}, "Name -> tensor; the function's arguments")
    constants: dict[str, str] = key({}, "Name -> tensor; compiled into the module")
    graph: dict[str, Any] = key({}, "Name -> expression, in order")
    mlir: str = key("", "A file that IREE compiles in place of the graph's lowering")
    function: str = key("", "Which of that file's functions")
    outputs: list[str] | str = key([], "The last entry of graph if absent")
    in_place: dict[str, str] = key({}, "Output -> the input whose buffer it goes in")
    expect: dict[str, str] = key({}, "Output -> tensor that it must agree with")
    expect_error: str | None = key(None, "A pattern that the rejection must match")
    tolerance: Tolerances = key({}, "Output dtype -> pass rule")
    allow: Allowed = key([], f"Liberties for the kernel: {', '.join(LIBERTIES)}")
    seed: int = key(0, "Changes the generated data")
