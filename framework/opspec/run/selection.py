"""Finds specs under paths, and picks cases by dtype or by id."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from opspec.base.suffixes import SOURCE_SUFFIXES
from opspec.base.text import split_lists
from opspec.errors import OpspecError, SpecError
from opspec.language.evaluation import Evaluator
from opspec.language.expressions import parse_text
from opspec.program.case import Case, Spec
from opspec.program.program import Program
from opspec.run.discovery import is_spec_file, walk_files
from opspec_lowering.graph import Location
from opspec_lowering.graph.dtypes import DTYPES, DType, dtype_named
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.graph.subgraphs import runs


def find_spec_files(paths: Sequence[Path], with_sources: bool = False) -> Iterator[Path]:
    """`with_sources` adds the MLIR files and models, which run only if they are named."""

    def is_wanted(file: Path) -> bool:
        return is_spec_file(file) or (with_sources and file.suffix.lower() in SOURCE_SUFFIXES)

    for path in paths:
        try:
            yield from filter(is_wanted, walk_files(path)) if path.is_dir() else [path]
        except OSError as error:
            raise OpspecError(f"cannot read {error.filename}: {error.strerror}") from None


def require_level(level: str | None, specs: Collection[Spec]) -> None:
    """Raises OpspecError if none of the specs has this level."""
    levels = sorted({"default", "all"}.union(*(spec.levels for spec in specs)))
    if level and specs and level not in levels:
        hint = suggestion(level, levels) or f"; they have {', '.join(levels)}"
        raise OpspecError(f"none of these specs has the level '{level}'{hint}")


def require_extents(dims: Iterable[str], specs: Collection[Spec]) -> None:
    """Raises OpspecError for a name of --dim that none of the specs' models has."""
    if specs:
        require_known_extents(dims, {name for spec in specs for name in spec.open_extents})


def require_known_extents(dims: Iterable[str], known: Collection[str]) -> None:
    """A misspelt --dim must not leave its extent at the default in silence."""
    for name in sorted(set(dims).difference(known)):
        hint = suggestion(name, known) or f"; they have {', '.join(sorted(known)) or 'none'}"
        raise OpspecError(f"--dim: no model has the symbolic extent '{name}'{hint}")


def parse_dtypes(lists: Sequence[str]) -> set[DType]:
    dtypes = set()
    for word in split_lists(lists):
        dtype = dtype_named(word)
        if dtype is None:
            raise OpspecError(f"--dtype: '{word}' is not a dtype{suggestion(word, DTYPES)}")
        dtypes.add(dtype)
    return dtypes


def list_case_dtypes(case: Case, program: Program | None = None) -> list[str]:
    """The dtypes that a case sweeps or, if it sweeps none, those of all its tensors.

    A case that cannot be traced has none. Pass its `program` to save tracing it again.
    """
    dtypes = [value for value in case.swept.values() if isinstance(value, DType)]
    if not dtypes:
        try:
            graph = (program or case.program()).graph
        except SpecError:
            return []
        computed = (ref for node, _ in runs(graph.nodes) for ref in node.results)
        tensors = (*graph.outputs.values(), *graph.inputs, *graph.constants, *computed)
        dtypes = [ref.type.dtype for ref in tensors]
    return list(dict.fromkeys(dtype.name for dtype in dtypes))


def filter_by_dtype(cases: Sequence[Case], dtypes: Collection[DType]) -> list[Case]:
    """The cases that have one of these dtypes. A mistake has none, and is never filtered away."""
    wanted = {dtype.name for dtype in dtypes}

    def is_selected(case: Case) -> bool:
        own = list_case_dtypes(case)
        return not own or not wanted.isdisjoint(own)

    return [case for case in cases if not wanted or is_selected(case)]


def filter_by_keyword(
    cases: Sequence[Case], pattern: str | None, targets: Sequence[str] = ()
) -> list[Case]:
    """The cases that -k selects. Unlike in pytest, a whole id or part wins over a substring."""
    if not pattern:
        return list(cases)
    ids = {case: [case.id, *map(case.id_on, targets)] for case in cases}
    exact = [case for case in cases if pattern in (case.label, *ids[case])]
    # A test's id, pasted from a report, ends in its target.
    stem = pattern.rpartition("::")[2]
    pasted = [
        case
        for case in cases
        if re.fullmatch(re.escape(case.id_on(""))[:-2] + r"[\w:.+@]+\]", stem)
    ]
    if exact or pasted:
        return exact or pasted
    texts = {case: " ".join([*ids[case], *case.spec.tags]).lower() for case in cases}
    parts = {case: set(re.split(r"[-\[\] ]", text)) for case, text in texts.items()}
    whole = set[str]().union(*parts.values())
    words: list[str] = []

    def numbered(match: re.Match[str]) -> str:
        if match[0] in ("and", "or", "not"):
            return match[0]
        words.append(match[0].lower())
        return f"word{len(words) - 1}"

    def holds(case: Case) -> bool:
        found = (word in (parts[case] if word in whole else texts[case]) for word in words)
        return Evaluator({f"word{n}": each for n, each in enumerate(found)}).holds(expression)

    try:
        expression = parse_text(re.sub(r"[^\s()]+", numbered, pattern), Location("-k"))
        return [case for case in cases if holds(case)]
    except SpecError:
        raise OpspecError(f"-k takes words joined by and, or and not; got '{pattern}'") from None
