"""manifest.json: what an exported folder holds."""

import hashlib
import re
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from opspec.base.formats import read_json
from opspec.result.outcome import GIVEN
from opspec.run.known.pins import Pin
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DTYPES

FILE_NAME = "manifest.json"


class TensorFile(pydantic.BaseModel):
    name: str
    dtype: str
    shape: list[pydantic.NonNegativeInt]
    file: str

    @pydantic.field_validator("dtype")
    @classmethod
    def _check_dtype(cls, name: str) -> str:
        if name not in DTYPES:
            raise ValueError("not a dtype")
        return name

    @property
    def type(self) -> TensorType:
        return TensorType(DTYPES[self.dtype], tuple(self.shape))


class StoredCheck(pydantic.BaseModel):
    """An output is right if each element is within `tolerance` of `reference`: two .npy files."""

    output: str
    reference: str
    tolerance: str
    ties: str | None = None  # an .npz file of the choices that are right among near-ties
    rms: float | None
    source: str
    layout: str
    infinities: str | None = None  # an .npy file of the infinity that each may be instead, or 0
    typical_share: float | None = None  # the most for the RMS of the errors over their tolerance
    gain_share: float | None = None  # the most of that RMS that may lie along the values
    data_size: float = 1.0
    has_special_inputs: bool = True  # whether the data may hold NaN or Inf
    allowed_suffices: bool = False  # whether, beside `rms`, it is enough to be within `tolerance`


class DataSet(pydantic.BaseModel):
    """Inputs, and what the outputs are judged by on the targets with these liberties."""

    data_set: str = GIVEN
    allow: list[str] = []
    inputs: list[TensorFile]
    outputs: list[TensorFile] = pydantic.Field(min_length=1)
    checks: list[StoredCheck]
    warnings: list[str]


class StoredKnownFailure(pydantic.BaseModel):
    """What is left to match of a known-failure entry that covered this case and target."""

    device: re.Pattern[str]
    stage: str | None
    message: re.Pattern[str]
    reason: str
    data: list[str] = []
    wrong: dict[str, str] = {}
    layers: list[str] = []
    intermittent: bool = False

    @pydantic.field_validator("wrong")
    @classmethod
    def _check_pin(cls, wrong: dict[str, str]) -> dict[str, str]:
        Pin(wrong, ())
        return wrong


class StoredLayers(pydantic.BaseModel):
    """A second module, which has the values between the layers as further outputs."""

    file: str | None  # None if it did not compile
    error: str | None = None
    outputs: list[str] = []
    is_asked: bool = False  # by --layers
    # How the graph reached IREE, which decides where it can be cut.
    keeps_calls: bool = False
    takes_models: bool = False


class StoredTarget(pydantic.BaseModel):
    """A target that the case was compiled for, and its module."""

    name: str
    backend: str
    architecture: str
    flags: list[str]
    device: str | None  # only where the user's own target names one
    file: str | None  # None if it did not compile
    error: str | None = None
    known_failures: list[StoredKnownFailure] = []
    allow: list[str] = []
    layers: StoredLayers | None = None  # if it is judged by them


class Manifest(DataSet):
    format: Literal["opspec-export"] = "opspec-export"
    version: Literal[1] = 1
    case: str
    iree: str
    function: str = "main"
    longest_loop: int = 0  # about the most terms that go into one element
    further: list[DataSet] = []
    in_place: dict[str, str] = {}  # each output that is written into an input's buffer
    own_liberties: list[str] = []  # those of the spec's `allow`
    # The parameters that its modules name, each with its range of bytes in weights.safetensors.
    weights: dict[str, tuple[int, int]] = {}
    targets: list[StoredTarget] = pydantic.Field(min_length=1)
    sha256: dict[str, str]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_ties(spec: Path) -> dict[str, str]:
    """Before 0.2, only the export's spec had them. If that is damaged, its checksum says so."""
    try:
        return dict(yaml.load(spec.read_bytes(), yaml.CBaseLoader).get("in_place", {}))
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError):
        return {}


def read_manifest(path: Path) -> Manifest:
    def add_ties(written: dict[str, Any]) -> None:
        if "in_place" not in written:
            written["in_place"] = _read_ties(path.with_name("spec.yaml"))

    return read_json(path, Manifest, add_ties)
