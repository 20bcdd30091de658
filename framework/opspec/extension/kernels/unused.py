"""Finds kernels that no run could call, as after a slip in a spec's name, or its renaming."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from opspec.extension.kernels.registry import KERNELS
from opspec.harness.sources import locate_function
from opspec.run.discovery import has_a_graph, walk_files
from opspec_lowering.graph.errors import suggestion


def describe_unused_kernels(
    kinds: Collection[str], selected: Collection[Path], project: Iterable[Path]
) -> Iterator[str]:
    """A sentence for each kernel of these targets that matches no spec, selected or not.

    The `project`'s folders, and the kernel's own, are searched only for one that is not selected.
    """
    find_specs, folders = cache(_find_specs), list(project)
    for kernel in (each for each in KERNELS if each.target in kinds):
        if any(map(kernel.implements, selected)):
            continue
        specs = [spec for folder in {*folders, kernel.folder} for spec in find_specs(folder)]
        if not any(map(kernel.implements, specs)):
            hint = suggestion(kernel.spec, (spec.stem for spec in (*selected, *specs)))
            what = f"{kernel.target} has a kernel for '{kernel.spec}'"
            place = locate_function(kernel.function)
            yield f"{place}: {what}, and the project has no such spec{hint}"


def _find_specs(folder: Path) -> list[Path]:
    specs: list[Path] = []
    with contextlib.suppress(OSError):
        specs.extend(filter(has_a_graph, walk_files(folder)))
    return specs
