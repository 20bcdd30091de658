"""Splits a module at its backward passes, into methods that are compiled one by one.

That is how a model is trained. Only then does AOTAutograd part the forward from the backward,
choose what to save between them, and have each compiled on its own.
"""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opspec_lowering.emit.translator import Statement

# The seed is detached since a constant is a Parameter, which a compiled backward refuses.
_PULL_BACK = """
def pull_back(self, y, leaves, seed):
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in leaves]
    return torch.autograd.grad(y, leaves, seed.detach(), materialize_grads=True)
"""
# An earlier stage may give a view of an input. PyTorch cannot always compile a method that
# overwrites one of two aliased arguments, and the graph itself does not ask for that.
_UNSHARE = """
def unshare(self, x, overwritten):
    storages = [each.untyped_storage().data_ptr() for each in overwritten]
    return x.clone() if x.untyped_storage().data_ptr() in storages else x
"""


@dataclass(frozen=True)
class Backward(Statement[str]):
    """A call of autograd, which stays outside every compiled method."""

    y: str
    leaves: Sequence[str]  # each is written by a statement of its own, which detaches a tensor


class Stages:
    """`lines` are the body of a `forward` that calls the methods, but for its `return`."""

    def __init__(
        self,
        statements: Sequence[Statement[str]],
        parameters: Collection[str],
        overwritten: Sequence[str],
        returned: Collection[str],
        dynamic_axes: Mapping[str, Sequence[int]],
    ) -> None:
        self.lines: list[str] = []
        self.methods: dict[str, str] = {}
        self._statements, self._returned, self._dynamic_axes = statements, returned, dynamic_axes
        self._variables = [*parameters, *(name for each in statements for name in each.writes)]
        pending: list[Statement[str]] = []
        for statement in statements:
            if isinstance(statement, Backward):
                self._add_training_step(pending, statement)
                pending = []
            else:
                pending.append(statement)
        self._helpers = [_PULL_BACK]
        if overwritten:
            self._helpers.append(_UNSHARE)
            self.lines += [
                f"{x} = self.unshare({x}, [{', '.join(overwritten)}])"
                for x in self._list_arguments(pending)
                if x not in parameters
            ]
        self._add_stage(pending)

    def format_methods(self) -> str:
        return textwrap.indent("".join([*self.methods.values(), *self._helpers]), "    ")

    def _add_training_step(self, pending: Sequence[Statement[str]], backward: Backward) -> None:
        # Autograd sees nothing inside a compiled method, so a leaf must be one of its arguments.
        needed, earlier = set(backward.leaves), []
        for statement in reversed(pending):
            if needed.intersection(statement.writes):
                needed.update(statement.reads)
                earlier.append(statement)
        leaves = [each for each in pending if each.writes[0] in backward.leaves]
        self._add_stage([each for each in pending if each in earlier and each not in leaves])
        self.lines += [f"{each.code}.requires_grad_()" for each in leaves]
        self._add_stage([each for each in pending if each not in earlier], backward.y)
        self.lines.append(backward.code)
        used = self._find_reads_outside([*pending, backward])
        attached = dict.fromkeys([*backward.leaves, backward.y])
        self.lines += [f"{x} = {x}.detach()" for x in attached if x in used & {*self._variables}]

    def _add_stage(self, statements: Sequence[Statement[str]], y: str | None = None) -> None:
        """`y` is the tensor that autograd will start from, if it goes back over this stage."""
        if not statements:
            return
        name, used = f"stage{len(self.methods) + 1}", self._find_reads_outside(statements)
        arguments = self._list_arguments(statements)
        results = [x for each in statements for x in each.writes if x in used]
        # Any other result would get a gradient of zeros, and zero times infinity is NaN.
        returned = [x if y in (None, x) else f"{x}.detach()" for x in results]
        body = "\n".join([*(each.code for each in statements), f"return [{', '.join(returned)}]"])
        head = f"\ndef {name}({', '.join(['self', *arguments])}):\n"
        self.methods[name] = head + textwrap.indent(body, "    ") + "\n"
        self.lines += [
            f"torch._dynamo.maybe_mark_dynamic({x}, {axes})"
            for x in arguments
            if (axes := self._dynamic_axes.get(x))
        ]
        call = f"[{', '.join(results)}] = self.{name}({', '.join(arguments)})"
        self.lines.append(f"with torch.enable_grad():\n    {call}" if y else call)

    def _list_arguments(self, statements: Sequence[Statement[str]]) -> list[str]:
        read = {x for each in statements for x in each.reads}
        read -= {x for each in statements for x in each.writes}
        return [x for x in self._variables if x in read]

    def _find_reads_outside(self, statements: Sequence[Statement[str]]) -> set[str]:
        inside = {each.code for each in statements}
        others = (each for each in self._statements if each.code not in inside)
        return {*self._returned, *(x for each in others for x in each.reads)}
