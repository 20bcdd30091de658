"""A spec file and its cases."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opspec.base.names import make_safe, show_path
from opspec.errors import SpecError
from opspec.frontends.mlir.functions import FUNCTION
from opspec.frontends.mlir.parameters import ParameterFile
from opspec.frontends.onnx.options import Dims, require_onnx
from opspec.frontends.yaml import picking
from opspec.frontends.yaml.definitions import parse_statements, read_definitions, validate_spec
from opspec.frontends.yaml.ids import Labeller
from opspec.frontends.yaml.mlir_key import MlirKey
from opspec.frontends.yaml.picking import Level, Region
from opspec.frontends.yaml.sweep import Grid, Point, read_grids
from opspec.frontends.yaml.tracing import Tracer
from opspec.language.document import Entry, read_file, read_text
from opspec.language.expressions import parse
from opspec.program import limits
from opspec.program.case import Case, Census, Spec, combine_seeds
from opspec.program.packages import load_op_packages
from opspec.program.program import Program
from opspec_lowering.graph import Graph, Ref
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.graph.extents import is_same_shape
from opspec_lowering.ops.views import find_views

if TYPE_CHECKING:
    from opspec.frontends.yaml.onnx_key import OnnxKey

# pytest gives these marks a meaning of their own.
_RESERVED_TAGS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings")


class YamlSpec(Spec):
    """A YAML file. Each point of its sweep is a case, whose entries are evaluated on demand."""

    def __init__(
        self,
        path: Path,
        text: str | None = None,
        file: str = "",
        parameters: Sequence[ParameterFile] = (),
        dims: Dims | None = None,
    ) -> None:
        """Reads the file at `path`, or `text` as if it stood there. Messages call it `file`.

        `parameters` are for its MLIR file, unless it has its own, and `dims` for its ONNX model.
        """
        load_op_packages()
        file = file or show_path(path)
        self._root = root = read_file(path, file) if text is None else read_text(text, file)
        super().__init__(path, root.location)
        self.keys = validate_spec(root)
        self.tolerance = self.keys.tolerance
        self.definitions = read_definitions(root, self.path)
        self.inputs, self.constants, self.graph, self.expect = (
            parse_statements(root.mapping(key))
            for key in ("inputs", "constants", "graph", "expect")
        )
        self._onnx = self._read_onnx_key(file, dims or {})
        self._mlir = self._read_mlir_key(file, parameters)
        self.mlir_path = self._mlir.path if self._mlir else None
        self._functions = 1  # that are each a case at every point
        self.has_cases = bool(self.graph or self._mlir or self._onnx)
        shared = {"version", "description", "include", "define"}
        if not self.has_cases and root.value.keys() - shared:
            raise root.error("the spec needs a `graph` with at least one entry")
        if not self.has_cases and not self.definitions:
            raise root.error("the spec needs a `graph`, or a `define` for other specs to include")
        self.location = (root.value["graph"].key if self.graph else None) or root.location
        self.tags = [_read_tag(entry) for entry in root.several("tags")]
        self.expect_error = (
            _read_pattern(root.value["expect_error"]) if self.keys.expect_error else None
        )
        self._grids = read_grids(root)
        self._where = [parse(entry) for entry in root.several("where")]
        self.levels: Mapping[str, Level]
        self.levels = {name: picking.read_level(e) for name, e in root.mapping("levels").items()}
        sweep = root.value.get("sweep", root)
        self._everything = Level(sweep.key or sweep.location)

    def _read_onnx_key(self, file: str, dims: Dims) -> "OnnxKey | None":
        if not (name := self.keys.onnx):
            return None
        require_onnx(file)
        from opspec.frontends.yaml.onnx_key import OnnxKey

        shown_as = os.path.normpath(Path(file).parent / name)
        key = OnnxKey(self._root, self.path.parent / name, shown_as, dims)
        self.onnx_path, self.open_extents = key.path, key.open_extents
        return key

    def _read_mlir_key(self, file: str, parameters: Sequence[ParameterFile]) -> MlirKey | None:
        root = self._root
        if not self.keys.mlir:
            for key in root.value.keys() & {FUNCTION, "parameters"}:
                raise root.value[key].key_error(f"`{key}` needs a file in `mlir`")
            return None
        if not self.graph and self.constants:
            raise root.value["constants"].key_error("`constants` need a `graph` to read them")
        if not self.graph and self.keys.in_place:
            raise root.value["in_place"].key_error("`in_place` needs a `graph` to name its tensors")
        if not self.graph and "outputs" in root.value:
            raise root.value["outputs"].key_error("with no `graph`, every result is an output")
        path = self.path.parent / self.keys.mlir
        own = self.keys.parameters
        if isinstance(own, dict):
            own = [f"{scope}={name}" for scope, name in own.items()]
        named = [own] if isinstance(own, str) else own
        files = [ParameterFile.parse(each, self.path.parent) for each in named] or parameters
        return MlirKey(root, path, os.path.normpath(Path(file).parent / self.keys.mlir), files)

    @property
    def input_files(self) -> set[Path]:
        mlir = [self._mlir.path] if self._mlir else []
        model = self._onnx.input_files if self._onnx else ()
        return {self.path, *mlir, *model, *(each.file for each in self.definitions.values())}

    @property
    def variable_names(self) -> set[str]:
        return {name for grid in self._grids for name in grid.names}

    @cached_property
    def swept_names(self) -> set[str]:
        return {name for grid in self._grids for axis in grid.axes for name in axis.names}

    @property
    def words(self) -> frozenset[str]:
        return frozenset().union(*(grid.words for grid in self._grids))

    @property
    def tensor_names(self) -> set[str]:
        return {n for each in (*self.inputs, *self.constants, *self.graph) for n in each.names}

    def list_values(self, variable: str, most: int) -> list[Any] | None:
        each = [grid.list_values(variable, most) for grid in self._grids if variable in grid.names]
        return None if None in each else [value for some in each for value in some or ()]

    def cases(self, level: str | None = None, seed: int = 0) -> list["SweptCase"]:
        if not self.has_cases:
            return []
        levels = {"default": self._everything, "all": self._everything, **self.levels}
        chosen = levels.get(level or "default", levels["default"])
        labeller, cases = Labeller(self._grids), dict[str, SweptCase]()
        for grid, point in picking.pick_points(self._grids, self._where, chosen, self.keys.seed):
            case = SweptCase(self, labeller.make_label(grid.read_swept(point)), seed, grid, point)
            if cases.setdefault(case.label, case).swept != case.swept and (
                repr(cases[case.label].swept) != repr(case.swept)
            ):
                raise SpecError(chosen.location, f"two different points have the id {case.id}")
        if len(cases) > limits.CASES:
            raise SpecError(chosen.location, f"over the limit of {limits.CASES:,} cases a run")
        if not cases and self.census.invalid == self.census.points:
            raise SpecError(self._where[0].location, "no point meets `where`, so nothing is tested")
        return self._cross_with_functions(list(cases.values()))

    def _cross_with_functions(self, cases: list["SweptCase"]) -> list["SweptCase"]:
        if self.graph or not self._mlir or not cases or self.keys.function:
            return cases
        names = self._mlir.list_functions(cases[0].variables)
        self._functions = len(names)
        if len(names) == 1:
            return cases
        return [
            replace(
                case, label="-".join(filter(None, [make_safe(name), case.label])), function=name
            )
            for name in names
            for case in cases
        ]

    @cached_property
    def census(self) -> Census:
        points = sum(grid.size for grid in self._grids)
        valid, exact = zip(
            *(Region(grid, self._where).count_points() for grid in self._grids), strict=True
        )
        return Census(points * self._functions, (points - sum(valid)) * self._functions, all(exact))

    def build_program(
        self, variables: Mapping[str, Any], words: frozenset[str], seed: int
    ) -> Program:
        tracer = Tracer(
            variables,
            words,
            self.definitions,
            self.path.parent,
            self.tensor_names,
            self.keys.scopes,
        )
        for statement in self.inputs:
            tracer.declare(statement, is_input=True)
        for statement in self.constants:
            tracer.declare(statement, is_input=False)
        both = combine_seeds(self.keys.seed, seed)
        if self._onnx:
            program = self._onnx.build(variables, tracer.builder.sources, both)
        elif self._mlir and not self.graph:
            program = self._mlir.build(variables, tracer.builder.sources, both)
        else:
            tracer.run(self.graph)
            graph = tracer.builder.graph(self._read_outputs(tracer.names), self.location)
            graph = replace(graph, in_place=self._read_in_place(graph))
            locations = {name: each.entry.location for each in self.graph for name in each.names}
            program = Program(graph, tracer.builder.sources, seed=both, locations=locations)
            program = self._mlir.attach(program, variables) if self._mlir else program
        outputs, expect = program.graph.outputs, {}
        for statement in self.expect:
            name, source = statement.names[0], tracer.read_source(statement)
            if name not in outputs:
                hint = suggestion(name, outputs) or f"; the outputs are {', '.join(outputs)}"
                raise statement.entry.key_error(f"'{name}' is not an output{hint}")
            if source.type != outputs[name].type:
                raise statement.entry.error(f"'{name}' is {outputs[name].type}, not {source.type}")
            expect[name] = source
        allow = frozenset(self.keys.allow)
        return replace(program, expect=expect, tolerance=self.keys.tolerance, allow=allow)

    def _read_in_place(self, graph: Graph) -> dict[str, str]:
        inputs, pairs = {ref.name: ref.type for ref in graph.inputs}, dict[str, str]()
        for y, entry in self._root.mapping("in_place").items():
            x = entry.text
            if y not in graph.outputs:
                raise entry.key_error(f"'{y}' is not an output{suggestion(y, graph.outputs)}")
            if x not in inputs:
                raise entry.error(f"'{x}' is not an input{suggestion(x, inputs)}")
            if x in find_views(graph):
                raise entry.error(f"'{x}' is strided, and only a dense input can hold an output")
            if x in pairs.values():
                raise entry.error(f"the buffer of '{x}' holds another output already")
            new, old = graph.outputs[y].type, inputs[x]
            if new.dtype != old.dtype or not is_same_shape(new.shape, old.shape):
                raise entry.error(f"'{y}' is {new}, so it does not fit the buffer of '{x}', {old}")
            pairs[y] = x
        return pairs

    def _read_outputs(self, names: Mapping[str, Any]) -> dict[str, Ref]:
        last = self.graph[-1]
        listed = [(entry.text, entry) for entry in self._root.several("outputs")]
        outputs = {}
        for name, entry in listed or [(name, last.entry) for name in last.names]:
            if name not in names:
                raise entry.error(f"unknown output '{name}'{suggestion(name, names)}")
            if name in outputs:
                raise entry.error(f"the output '{name}' is listed twice")
            if not isinstance(names[name], Ref):
                several = isinstance(names[name], tuple)
                hint = "; name several results as `a, b: ...`" if several else ""
                raise entry.error(
                    f"the output '{name}' must be a tensor, got {shown(names[name])}{hint}"
                )
            outputs[name] = names[name]
        return outputs


@dataclass(frozen=True, eq=False, slots=True)
class SweptCase(Case):
    """One point of a sweep."""

    spec: YamlSpec
    grid: Grid
    point: Point
    function: str = ""  # of an MLIR file whose functions are each a case

    @property
    def swept(self) -> dict[str, Any]:
        return self.grid.read_swept(self.point) | self._function

    @property
    def variables(self) -> dict[str, Any]:
        return self.grid.compute_variables(self.point) | self._function

    @property
    def words(self) -> frozenset[str]:
        return self.grid.words

    @property
    def _function(self) -> dict[str, str]:
        return {FUNCTION: self.function} if self.function else {}

    def program(self) -> Program:
        return self.spec.build_program(self.variables, self.words, self.seed)


def _read_tag(entry: Entry) -> str:
    if not re.fullmatch(r"[^\W_][\w.+-]*", entry.text) or entry.text in _RESERVED_TAGS:
        raise entry.error(
            f"'{entry.text}' cannot be a tag: use one word that pytest does not reserve"
        )
    return entry.text


def _read_pattern(entry: Entry) -> re.Pattern[str]:
    try:
        return re.compile(entry.text)
    except (re.error, RecursionError, OverflowError) as error:
        raise entry.error(f"expect_error is not a regular expression: {error}") from None
