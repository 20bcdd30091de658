"""A graph's nodes as a spec's entries, and the bodies of its loops and branches as definitions.

A value that the user named keeps its name and its entry. One that the builder named is nested
into the one expression that reads it, or else is called after its scope and op. Nesting never
reorders nodes, so the spec reads back as the same graph.
"""

import ast
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from opspec.frontends.yaml.tracing import GRADIENT_STEP
from opspec.frontends.yaml.writing.calls import express_node, make_atom
from opspec.frontends.yaml.writing.tensors import format_source
from opspec.language.names import UniqueNames, is_name, make_dotted_name
from opspec.language.printing import format_value
from opspec.program.data import Source
from opspec_lowering.graph import Graph, Node, Number, Ref, TensorType
from opspec_lowering.graph.extents import Dynamic
from opspec_lowering.graph.subgraphs import bodies

EXPRESSION_WIDTH = 80  # the longest that nesting may make one


def is_made_up(name: str) -> bool:
    """Whether the builder numbered it, as it does `y__3`."""
    _, separator, last = name.rpartition("__")
    return bool(separator) and last.isdecimal()


def count_reads(graph: Graph) -> Counter[str]:
    """How often each tensor's name must be written. A body's operands are in its header too."""
    reads = Counter(ref.name for ref in graph.outputs.values())
    for node in graph.nodes:
        for operand in node.operands:
            if isinstance(operand, Ref):
                reads[operand.name] += 2 if bodies(node) else 1
    return reads


def _respell_name(name: str, is_in_body: bool) -> str:
    """Before a name inside a definition, the builder puts those of the entries that called it."""
    parts = name.split("__")
    name = parts[-1] if is_in_body else ".".join(parts)
    return name if is_name(name) else make_dotted_name(name)


def _format_entry(node: Node, expression: ast.expr) -> str:
    text, step = ast.unparse(expression), node.step
    if step is None:
        return text
    exact = "" if step.may_round else ", may_round=false"
    return f"{GRADIENT_STEP}({text}, {step.op!r}, {step.dtype}{exact})"


class GraphWriter:
    """Writes one graph: the spec's own, or a body."""

    def __init__(
        self,
        graph: Graph,
        texts: Mapping[str, str],
        names: UniqueNames,
        definitions: dict[str, dict[str, str]],
        is_body: bool = False,
    ) -> None:
        """`texts` spell the inputs, the constants and any result whose name is settled. The
        definitions of bodies are added to `definitions`."""
        self._graph = graph
        self._texts = dict(texts)
        self._names = names
        self._definitions = definitions
        for ref in (y for node in graph.nodes for y in node.results):
            if ref.name not in texts and not is_made_up(ref.name):
                self._texts[ref.name] = names.claim(_respell_name(ref.name, is_body))
        self._reads = count_reads(graph)
        self._results = {ref.name for ref in graph.outputs.values()}
        self._entries: dict[str, str] = {}
        self.scopes: dict[str, str] = {}  # of each entry, by its first name
        # The latest nodes, in order, which the next may still take into its own expression.
        self._waiting: list[tuple[Node, ast.expr]] = []
        self._extents: dict[str, str] = {}
        self._note_extents(graph.inputs)

    def write_entries(self, literals: Mapping[str, Source] | None = None) -> dict[str, str]:
        """`literals` are constants that list dynamic extents. Each gets an entry as late as it
        can, where those extents have names."""
        unwritten = dict(literals or {})
        for node in self._graph.nodes:
            for name in (x.name for x in node.operands if isinstance(x, Ref)):
                if name in unwritten:
                    self._write_literal(name, unwritten.pop(name))
            self._name_long_extents(tuple(node.arguments.values()))
            self._waiting.append((node, self._express(node)))
            if not self._may_nest(node):
                self._give_entries(len(self._waiting))
        self._give_entries(len(self._waiting))
        for name, source in unwritten.items():
            self._write_literal(name, source)
        return self._entries

    def spell(self, ref: Ref) -> str:
        return self._texts[ref.name]

    def _write_literal(self, name: str, source: Source) -> None:
        self._name_long_extents(source.arguments)
        self._entries[self._texts[name]] = format_source(source, Path(), extents=self._extents)

    def _name_long_extents(self, value: object) -> None:
        """Formulas share parts, so one that is written out in full may double with each layer."""
        match value:
            case Dynamic() if value.formula not in self._extents:
                self._name_long_extents(value.origin)
                if len(text := format_value(value, self._extents)) > EXPRESSION_WIDTH:
                    self._extents[value.formula] = self._names.claim_numbered("extent")
                    self._entries[self._extents[value.formula]] = text
            case tuple():
                for item in value:
                    self._name_long_extents(item)
            case slice():
                self._name_long_extents((value.start, value.stop, value.step))
            case TensorType(shape=inner) | Number(value=inner):
                self._name_long_extents(inner)

    def _may_nest(self, node: Node) -> bool:
        y, *others = node.results
        if others or bodies(node) or y.name in self._results or self._reads[y.name] != 1:
            return False
        # A new dynamic extent needs a tensor to be named by, or its formula would be repeated.
        dynamic = (n.formula for n in y.type.shape if isinstance(n, Dynamic))
        return is_made_up(y.name) and all(formula in self._extents for formula in dynamic)

    def _express(self, node: Node) -> ast.expr:
        """With as many of the waiting nodes inside it as the order and the width allow."""
        operands = [each.name for each in node.operands if isinstance(each, Ref)]
        calls = {role: self._define(node, role, body) for role, body in bodies(node).items()}
        written = dataclasses.replace(node, arguments={**node.arguments, **calls})
        while True:
            waiting = [(each.results[0].name, each.step, each.scope) for each, _ in self._waiting]
            start = len(waiting)
            for name in reversed(operands):
                # All the nodes of one entry get the same gradient step and scope.
                if start and waiting[start - 1] == (name, node.step, node.scope):
                    start -= 1
            if stranded := [n for n in range(start) if waiting[n][0] in operands]:
                self._give_entries(stranded[-1] + 1)
                continue
            nested = {each.results[0].name: tree for each, tree in self._waiting[start:]}
            tree = express_node(written, self._look_up(nested), self._names.taken, self._extents)
            if not nested or len(ast.unparse(tree)) <= EXPRESSION_WIDTH:
                del self._waiting[start:]
                return tree
            self._give_entries(start + 1)

    def _look_up(self, nested: Mapping[str, ast.expr]) -> Callable[[Ref], ast.expr]:
        return lambda ref: nested.get(ref.name) or make_atom(self.spell(ref))

    def _give_entries(self, count: int) -> None:
        """To the first `count` of the waiting nodes."""
        for node, tree in self._waiting[:count]:
            for ref in node.results:
                if ref.name not in self._texts:
                    self._texts[ref.name] = self._choose_name(node)
            self._entries[", ".join(map(self.spell, node.results))] = _format_entry(node, tree)
            self.scopes[self.spell(node.results[0])] = node.scope
            self._note_extents(node.results)
        del self._waiting[:count]

    def _choose_name(self, node: Node) -> str:
        if node.scope:
            return self._names.claim(make_dotted_name(f"{node.scope}.{node.op}"))
        return self._names.claim_numbered(node.op)

    def _note_extents(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            for axis, extent in enumerate(ref.type.shape):
                if isinstance(extent, Dynamic):
                    self._extents.setdefault(extent.formula, f"shape({self.spell(ref)})[{axis}]")

    def _define(self, node: Node, role: str, body: Graph) -> ast.expr:
        """Adds the body's definition, and gives its name."""
        name = self._names.claim(f"{node.op}_{role}")
        parameters = self._name_parameters(node)
        texts = {ref.name: text for ref, text in zip(body.inputs, parameters, strict=True)}
        writer = GraphWriter(body, texts, self._names, self._definitions, is_body=True)
        entries = writer.write_entries()
        results = ", ".join(map(writer.spell, body.outputs.values()))
        if list(entries)[-1:] != [results]:
            several = len(body.outputs) > 1
            entries[self._names.claim("result")] = f"[{results}]" if several else results
        self._definitions[f"{name}({', '.join(parameters)})"] = entries
        return make_atom(name)

    def _name_parameters(self, node: Node) -> list[str]:
        """What a body reads from outside keeps its name, where a parameter may have that name."""
        listed: dict[str, Sequence[Ref]] = {
            key: node.arguments.get(key) or () for key in ("state", "xs", "args")
        }
        parameters = [self._names.claim("state") for _ in listed["state"]]
        parameters += [self._names.claim("item") for _ in listed["xs"]]
        for outer in map(self.spell, listed["args"]):
            is_usable = outer.isidentifier() and outer not in parameters
            parameters.append(outer if is_usable else self._names.claim(outer.replace(".", "_")))
        return parameters
