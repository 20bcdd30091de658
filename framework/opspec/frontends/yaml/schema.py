"""The keys of a spec. The JSON Schema for editors is generated from these records."""

from typing import Any

from pydantic import Field

from opspec.base.models import Model
from opspec.language.keys import Allowed, Tolerances
from opspec.program.liberties import LIBERTIES

FORMAT_VERSION = 1
_NOT_IN_SPECS = {
    "flag": "; a spec sets no compiler flag: pass --flag, "
    "or put `flags` under [tool.opspec.targets.NAME] in pyproject.toml",
    "target": "; a spec runs on any target: choose them with --target",
}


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
    scopes: dict[str, str] = Field(
        {}, description="An entry, or PREFIX.* -> the name of that part of the model"
    )
    mlir: str = Field("", description="A file that IREE compiles in place of the graph's lowering")
    onnx: str = Field("", description="A model that is compiled as it stands, in place of a graph")
    function: str = Field("", description="Which of that file's functions")
    parameters: dict[str, str] | list[str] | str = Field(
        {}, description="Scope -> the file that has the weights which that function names"
    )
    outputs: list[str] | str = Field([], description="The last entry of graph if absent")
    in_place: dict[str, str] = Field({}, description="Output -> the input whose buffer it goes in")
    expect: dict[str, str] = Field({}, description="Output -> tensor that it must agree with")
    expect_error: str | None = Field(None, description="A pattern that the rejection must match")
    tolerance: Tolerances = Field({}, description="Output dtype -> pass rule")
    allow: Allowed = Field([], description=f"Liberties for the kernel: {', '.join(LIBERTIES)}")
    seed: int = Field(0, description="Changes the generated data")
