"""What the reducer asks of a kind of program, and the order that says which program is simpler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from opspec.backends.protocol import Target
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec_lowering.graph import Node
from opspec_lowering.graph.errors import counted

# None is one that is not valid. One that is slow to build comes as a function that builds it.
Candidate = Program | Callable[[], Program | None] | None
# Each candidate comes with a key for its move, so that a move which did not help is not tried
# again after every other move that did.
Moves = Iterator[tuple[Hashable, Candidate]]
Pass = Callable[[Program], Moves]


class Complexity(NamedTuple):
    """Compared from the first field on. Every move that is taken lowers it, so the search ends."""

    extras: int = 0  # what stands beside the code: `expect`, other functions, a graph beside MLIR
    ops: int = 0
    outputs: int = 0
    operands: int = 0
    unusual_ops: int = 0
    dynamic_extents: int = 0
    elements: int = 0
    extents: int = 0
    unusual_dtypes: int = 0
    attributes: int = 0
    constants: int = 0
    data: int = 0

    def add(self, other: "Complexity") -> "Complexity":
        return Complexity(*map(sum, zip(self, other, strict=True)))


class ProgramKind(ABC):
    """A graph of our ops, or an MLIR function."""

    op_noun: ClassVar[str]  # what its ops are called in messages
    # Whether we lower it ourselves. Then --fusion bears on it, and candidates can share a compile.
    is_lowered: ClassVar[bool]
    passes: ClassVar[Sequence[Pass]]  # the boldest first
    data_passes: ClassVar[Sequence[Pass]]  # those that only help where the values matter
    shape_passes: ClassVar[Sequence[Pass]] = ()  # those that change no more than shapes and data

    @abstractmethod
    def count_ops(self, program: Program) -> int: ...

    @abstractmethod
    def list_op_names(self, program: Program) -> list[str]:
        """For the title of a report."""

    @abstractmethod
    def measure_code(self, program: Program) -> Complexity:
        """All but what `measure` counts for every kind."""

    @abstractmethod
    def find_pitfalls(self, program: Program, target: Target, outcome: Outcome) -> set[str]:
        """The known reasons for which this program could fail with that outcome."""

    @abstractmethod
    def list_conclusions(self, program: Program, is_minimal: bool) -> list[str]:
        """Sentences on what the reduced program shows."""

    def get_last_node(self, program: Program) -> Node | None:
        """The node that a user should look at first, if the program has nodes."""
        return None

    def measure(self, program: Program) -> Complexity:
        sources = program.sources.values()
        extents = [int(n) for source in sources for n in source.type.shape]
        tensors = Complexity(
            extras=len(program.expect),
            outputs=len(program.graph.outputs),
            elements=sum(source.type.size for source in sources),
            extents=sum(extents) + len(extents),
            constants=len(program.graph.constants),
            data=sum(map(_rank_data, sources)),
        )
        return tensors.add(self.measure_code(program))

    def format_size(self, program: Program) -> str:
        elements = sum(source.type.size for source in program.sources.values())
        return f"{counted(self.count_ops(program), self.op_noun)}, {counted(elements, 'element')}"


def _rank_data(source: Source) -> int:
    """From 1, 2, 3, ..., the easiest to read, to data that needs a file."""
    if source.generator == "values":
        return 0 if source.arguments == tuple(range(1, source.type.size + 1)) else 3
    return {"default": 1, "load": 4, "held": 4}.get(source.generator, 2)
