"""The keys of a spec. The JSON Schema for editors is generated from these records."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from opspec.errors import OpspecError
from opspec.program.liberties import LIBERTIES, liberties_named
from opspec.spec.document import Model, UnknownKey
from opspec_lowering.graph.dtypes import DTYPES, dtype_named
from opspec_lowering.graph.errors import suggestion

FORMAT_VERSION = 1
GIVEN = "given"  # the name of the data set that a spec itself describes
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tolerance(Model):
    """One dtype's pass rule, and changes to its row of the precision table."""

    scale: Amount | None = Field(default=None, description="Times the derived bound")
    atol: Amount | None = Field(default=None, description="With rtol, NumPy's allclose")
    rtol: Amount | None = None
    rms: Amount | None = Field(
        default=None, description="The most for RMS error over peak magnitude"
    )
    unit_roundoff: Amount | None = None
    smallest_normal: Amount | None = None
    flushes_subnormals: bool | None = None
    divide_ulps: Amount | None = None
    math_ulps: Amount | None = None
    math_absolute: Amount | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        allclose = self.atol is not None or self.rtol is not None
        if allclose + (self.scale is not None) + (self.rms is not None) > 1:
            raise ValueError("choose one of {scale}, {atol, rtol} and {rms}")
        return self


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


class Level(Model):
    pick: str = Field("all", description="all, first(n), pairwise or random(n)")
    where: Conditions = Field([], description="Conditions that this level's cases also meet")


class SpecFile(Model):
    """An opspec spec: an op graph, its data, and the sweep over them."""

    version: int = Field(FORMAT_VERSION, ge=1, description="The format version")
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
    levels: dict[str, Level] = Field({}, description="Name -> which cases a run takes")
    inputs: dict[str, str] = Field({}, description="Name -> tensor; the function's arguments")
    constants: dict[str, str] = Field({}, description="Name -> tensor; compiled into the module")
    graph: dict[str, Any] = Field({}, description="Name -> expression, in order")
    outputs: list[str] | str = Field([], description="The last entry of graph if absent")
    expect: dict[str, str] = Field({}, description="Output -> tensor that it must agree with")
    expect_error: str | None = Field(
        default=None, description="A pattern that the rejection must match"
    )
    tolerance: Tolerances = Field({}, description="Output dtype -> pass rule")
    allow: Allowed = Field([], description=f"Liberties for the kernel: {', '.join(LIBERTIES)}")
    seed: int = Field(0, description="Changes the generated data")
