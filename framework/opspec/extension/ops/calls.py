"""Calls a custom op's lowering, reference or magnitude: in a worker during a run, else here."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opspec.backends.failure import Failure
from opspec.errors import SpecError
from opspec.extension.ops.lowering import Expansion, expand_op
from opspec.extension.user_code import call_user_function
from opspec.harness.sources import locate_function
from opspec.run.user_code.definitions import Definition
from opspec.run.user_code.startup import current_supervision
from opspec.run.user_code.workers import SNAPSHOTS, acquire_worker, get_kept_pool, make_worker_kind
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.ops import OPS

Functions = Mapping[str, Any]  # `define_op`'s arguments, by name


def call_lowering(op: Definition, arguments: Mapping[str, Any]) -> Expansion:
    """Raises RuleError."""
    if not current_supervision():
        return expand_op(op.code["lowering"], op.key, arguments)
    # A node is lowered many times: for its type, for each target, and for each data set.
    answers, request = SNAPSHOTS.get(op).answers, pickle.dumps(arguments)
    if request not in answers:
        try:
            answers[request] = _ask_worker(op, _expand, op.key, arguments)
        except Failure as failure:
            raise RuleError(f"{failure} (at {locate_function(op.code['lowering'])})") from None
    expansion: Expansion = answers[request]
    return expansion


def call_numpy(op: Definition, what: str, arguments: Mapping[str, Any]) -> list[Array]:
    """`what` is `reference` or `magnitude`. Raises SpecError."""
    if not current_supervision():
        return _compute(op.code, None, op.key, what, arguments)
    try:
        arrays: list[Array] = _ask_worker(op, _compute, op.key, what, arguments)
    except Failure as failure:  # no target is to blame, so no known failure may excuse it
        why = f"the {what} of '{op.key}' failed: {failure}"
        raise SpecError(locate_function(op.code[what]), why) from None
    return arrays


def _ask_worker(op: Definition, step: Callable[..., Any], *arguments: object) -> Any:
    supervision = current_supervision()
    assert supervision
    workers = get_kept_pool(make_worker_kind(op, "the op"), supervision.seconds)
    with acquire_worker(workers, op, SNAPSHOTS.get(op)) as worker:
        result, error = worker.ask("call", step, *arguments)
    if error:
        raise error
    return result


def _expand(functions: Functions, _: None, name: str, arguments: Mapping[str, Any]) -> Expansion:
    return expand_op(functions["lowering"], name, arguments)


def _compute(
    functions: Functions, _: None, name: str, what: str, arguments: Mapping[str, Any]
) -> list[Array]:
    function = functions[what]
    # Copies, since later nodes read the same arrays and the function may work in place.
    own = {key: x.copy() if isinstance(x, np.ndarray) else x for key, x in arguments.items()}
    try:
        with np.errstate(all="ignore"):
            made = call_user_function(function, OPS[name].signature, own)
        arrays = [np.asarray(y) for y in (made if isinstance(made, tuple | list) else [made])]
        if any(y.dtype.kind in "OSUc" for y in arrays):
            raise TypeError(f"it must return arrays of real numbers, got {made!r:.100}")
    except Exception as error:
        raise SpecError(
            locate_function(function, error),
            f"the {what} of '{name}' failed: {type(error).__name__}: {error}",
        ) from error
    return arrays
