"""The Python API: the same specs and verdict, for any implementation."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opspec.base.notices import show_progress
from opspec.base.suffixes import SPEC_SUFFIXES
from opspec.errors import OpspecError
from opspec.frontends.cases import trace_case
from opspec.frontends.onnx.options import parse_dims
from opspec.frontends.opening import open_spec
from opspec.frontends.yaml.writing import save_spec
from opspec.harness.arrays import to_numpy
from opspec.program import case as program_case
from opspec.program.liberties import Liberties, liberties_named
from opspec.program.program import Program
from opspec.result.outcome import GIVEN, Outcome, Verdict
from opspec.run.conftests import load_conftests
from opspec.run.flags import Via
from opspec.run.options import Options, make_options
from opspec.run.prepared import build_program
from opspec.run.runner import Runner
from opspec.run.selection import require_extents
from opspec.run.settings import Settings, find_settings
from opspec.run.user_code.startup import run_user_code_in_caller
from opspec.verdict.criteria import refuse_outputs
from opspec.verdict.gaps import excuse_gaps, is_minor, judge_gaps, pool_gaps
from opspec.verdict.oracle import Oracle
from opspec_lowering.emit.linalg.style import FUSIONS, Fusion, Style
from opspec_lowering.graph import Array, Graph
from opspec_lowering.graph.dtypes import DType, dtype_of
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.graph.strides import view_array
from opspec_lowering.graph.weights import list_weights
from opspec_lowering.ops.views import find_views


def load(
    path: str | os.PathLike[str],
    *,
    parameters: Sequence[str] | str = (),
    dims: Mapping[str, int | Sequence[int]] | None = None,
) -> "Spec":
    """Reads a spec, an MLIR file or an ONNX model. Raises SpecError, which names the place.

    It first runs the conftest.py files that pytest would, unless they have run already.
    `parameters` are as `--parameters` takes them, and `dims` has the sizes of `--dim` by name.
    """
    if Path(path).is_file():
        load_conftests([Path(path)])
    listed = {name: np.ravel(sizes).tolist() for name, sizes in (dims or {}).items()}
    chosen = parse_dims(f"{name}={','.join(map(str, sizes))}" for name, sizes in listed.items())
    spec = open_spec(
        Path(path), [parameters] if isinstance(parameters, str) else parameters, chosen
    )
    require_extents(chosen, [spec])
    return Spec(spec)


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    grad: bool = False,
) -> "Case":
    """The case of a PyTorch or JAX function or module, as it is called with these arguments.

    They are its given data, and a module's parameters and buffers are its constants. With `grad`,
    each result has a cotangent among the inputs, and each argument and parameter that requires a
    gradient has it among the outputs. Raises SpecError, which names the line that cannot be traced.
    """
    with show_progress("opspec.trace", "tracing"):
        case, written = trace_case(function, args, kwargs, grad)
    return Case(case, find_settings(Path.cwd(), Path.cwd()), written)


class Spec:
    """A spec file, from `load`."""

    def __init__(self, spec: program_case.Spec) -> None:
        self._spec = spec

    def cases(self, level: str | None = None, seed: int = 0) -> list["Case"]:
        """The cases of a level, as `--level` and `--seed` choose them."""
        levels = ["default", "all", *self._spec.levels]
        if level not in (None, *levels):
            hint = suggestion(str(level), levels) or f"; it has {', '.join(dict.fromkeys(levels))}"
            raise OpspecError(f"{self._spec.name} has no level '{level}'{hint}")
        settings = find_settings(self._spec.path.parent, Path.cwd())
        return [Case(case, settings) for case in self._spec.cases(level, seed)]


class Case:
    """One point of a spec's sweep. Its data and reference are made when first asked for."""

    def __init__(
        self, case: program_case.Case, settings: Settings, written: Graph | None = None
    ) -> None:
        self._case = case
        self._written = written  # a shorter form of its graph, for `save`
        self._settings = settings

    def __repr__(self) -> str:
        data = "" if self.data_set == GIVEN else f" with the data set {self.data_set}"
        return f"<opspec.Case {self.id}{data}>"

    @property
    def data_set(self) -> str:
        """`given`, or the name of the further data set that this one has."""
        return self._oracle.program.data_set if "_oracle" in vars(self) else GIVEN

    def datasets(self) -> list["Case"]:
        """This case, then the same graph with each further data set that suits its ops."""
        cases = [self]
        with self._work_on("choosing its data sets"):
            for oracle in self._oracle.vary_data():
                cases.append(Case(self._case, self._settings))
                cases[-1]._oracle = oracle
        return cases

    @property
    def id(self) -> str:
        return self._case.id

    @property
    def variables(self) -> dict[str, Any]:
        """The values of `sweep` and `let`. A dtype is its name."""
        return {name: _plain(value) for name, value in self._case.variables.items()}

    @property
    def inputs(self) -> dict[str, Array]:
        """Copies, so that a kernel may work in place. A strided one has its strides."""
        arrays = {name: array.copy() for name, array in self._program.inputs.items()}
        views = find_views(self._program.graph).items()
        return arrays | {name: view_array(arrays[name], x.shape, x.strides) for name, x in views}

    @property
    def constants(self) -> dict[str, Array]:
        """Copies, but for the weights of a large model, which are read-only."""
        weights = {ref.name for ref in list_weights(self._program.graph)}
        arrays = self._program.constants.items()
        return {name: x.view() if name in weights else x.copy() for name, x in arrays}

    @property
    def expected(self) -> dict[str, Array]:
        """The reference, rounded to each output's dtype."""
        with self._work_on("deriving its reference"):
            derived = self._oracle.get_criteria().expectations[: len(self._program.graph.outputs)]
        return {each.name: each.rounded for each in derived}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as a spec with no sweep, and its tensors beside that as NAME.npz.

        It replaces only files that it wrote before. Raises OpspecError.
        """
        if Path(path).suffix.lower() not in SPEC_SUFFIXES:
            raise OpspecError(f"cannot save {path}: a spec's name ends in .yaml")
        program = dataclasses.replace(self._program, graph=self._written or self._program.graph)
        with self._work_on("saving"):
            save_spec(program, Path(path))

    def mlir(self, fusion: Fusion = "auto") -> str:
        with self._work_on("lowering"):
            return self._program.mlir(Style(_checked(fusion)))

    def check(self, outputs: Mapping[str, ArrayLike], allow: Iterable[str] | str = ()) -> Verdict:
        """Judges an implementation's outputs. A float may come in any float dtype.

        They may be arrays of NumPy, PyTorch or JAX, on any device.
        `allow` names liberties that it may take, beside the spec's own.
        """
        liberties = liberties_named(allow)
        wanted = {name: ref.type for name, ref in self._program.graph.outputs.items()}
        if not isinstance(outputs, Mapping) or outputs.keys() != wanted.keys():
            got = list(outputs) if isinstance(outputs, Mapping) else type(outputs).__name__
            return refuse_outputs(f"check needs a dict with the outputs {list(wanted)}, got {got}")
        arrays = {name: to_numpy(outputs[name]) for name in wanted}
        for name, array in arrays.items():
            dtype, type_ = dtype_of(array), wanted[name]
            if array.shape != type_.shape or not dtype or dtype.is_float != type_.dtype.is_float:
                return refuse_outputs(
                    f"{name} should be {type_}, got {dtype or array.dtype}{list(array.shape)}"
                )
        with self._work_on("judging"):
            return self._judge(arrays, liberties)

    def _judge(self, arrays: Mapping[str, Array], liberties: Liberties) -> Verdict:
        verdict = self._oracle.judge(arrays, liberties)
        if self.data_set != GIVEN:
            return excuse_gaps(verdict)
        # The further data sets may fill a gap, but the caller may not go on to them.
        if verdict.status == "inconclusive" and all(map(is_minor, verdict._gaps)):
            further = [
                each.get_criteria(liberties).gaps for each in self._oracle.vary_data([liberties])
            ]
            return judge_gaps(verdict, pool_gaps([verdict._gaps, *further]))
        return verdict

    def run(
        self,
        target: str = "cpu",
        *,
        flags: Sequence[str] = (),
        fusion: Fusion = "auto",
        iree: str | None = None,
        allow: Iterable[str] | str = (),
        via: Via | None = None,
        layers: bool | None = None,
    ) -> Outcome:
        """Compiles and runs it, as `opspec run` would with these options."""
        options = make_options(
            self._settings,
            target=[target],
            flag=flags,
            iree=iree,
            via=via,
            fusion=fusion,
            allow=allow,
            layers=layers,
        )
        resolved, *more = options.resolve_targets()
        if more:
            raise OpspecError(f"run takes one target, got '{target}'")
        self._require_unchanged()
        with run_user_code_in_caller(), Runner(options) as runner:
            return runner.run(self._case, resolved)

    @contextlib.contextmanager
    def _work_on(self, step: str) -> Iterator[None]:
        with show_progress(self.id, step):
            self._require_unchanged()
            yield

    def _require_unchanged(self) -> None:
        """Else a fault that is planted in a traced module would be in its reference too."""
        for name, source in self._case.borrowed.items():
            if not source.is_unchanged():
                raise OpspecError(
                    f"{name} has changed since {self.id} was traced, and the case of a large "
                    "module shares its weights; trace it again, or trace a copy.deepcopy of it"
                )

    @property
    def _program(self) -> Program:
        return self._oracle.program

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(build_program(self._case, Options(self._settings)))


def _checked(fusion: Fusion) -> Fusion:
    if fusion not in FUSIONS:
        raise OpspecError(f"fusion must be one of {', '.join(FUSIONS)}, got {fusion!r}")
    return fusion


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.name if isinstance(value, DType) else value
