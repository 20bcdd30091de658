"""The keys of a spec. The JSON Schema for editors is generated from these records."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from opspec.base.models import Model, UnknownKey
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


Allowed = Annotated[list[str] | str, AfterValidator(_liberties)]
Tolerances = Annotated[dict[str, Tolerance], AfterValidator(_by_dtype_name)]
Conditions = list[str | bool] | str | bool
Grid = dict[str, list[Any]]


class LevelKeys(Model):
    pick: str = Field("all", description="all, first(n), pairwise or random(n)")
    where: Conditions = Field([], description="Conditions that this level's cases also meet")


class SpecKeys(Model):
    """An opspec spec: an op graph, its data, and the sweep over them."""

    misplaced = _NOT_IN_SPECS

    version: int = Field(FORMAT_VERSION, description="The format version", ge=1)
    description: str | float = ""
    tags: list[str] | str = Field([], description="Words for pytest's -m")
    include: list[str] | str = Field([], description="Files whose `define` entries this one calls")
    define: dict[str, dict[str, Any] | str] = Field(
        {}, description="name(parameters) -> a subgraph; its last entry is its result"
    )
    sweep: Grid | list[Grid] = Field(
        [], description="Variable -> values, crossed; or a list of such"
    )
    let: dict[str, Any] = Field({}, description="Variable -> value or expression, in order")
    where: Conditions = Field([], description="A point that fails one of these is not a case")
    levels: dict[str, LevelKeys] = Field({}, description="Name -> which cases a run takes")
    inputs: dict[str, str] = Field({}, description="Name -> tensor; the function's arguments")
    constants: dict[str, str] = Field({}, description="Name -> tensor; compiled into the module")
    graph: dict[str, Any] = Field({}, description="Name -> expression, in order")
    mlir: str = Field("", description="A file that IREE compiles in place of the graph's lowering")
    function: str = Field("", description="Which of that file's functions")
    outputs: list[str] | str = Field([], description="The last entry of graph if absent")
    in_place: dict[str, str] = Field({}, description="Output -> the input whose buffer it goes in")
    expect: dict[str, str] = Field({}, description="Output -> tensor that it must agree with")
    expect_error: str | None = Field(None, description="A pattern that the rejection must match")
    tolerance: Tolerances = Field({}, description="Output dtype -> pass rule")
    allow: Allowed = Field([], description=f"Liberties for the kernel: {', '.join(LIBERTIES)}")
    seed: int = Field(0, description="Changes the generated data")
