"""What the emitters to other systems share.

An emitter is a `Translator` with a table of that system's own ops. `preparation` first takes off
what no such system has (layouts, accumulators, fp8 arithmetic), `guards` close the edges that
they leave undefined, and `formulas` write an op that a table lacks in terms of others.
"""

from opspec_lowering.translation import formulas, preparation  # noqa: F401  (registers them)
from opspec_lowering.translation.translator import Inexpressible, Table, Translator, Value, need

__all__ = ["Inexpressible", "Table", "Translator", "Value", "need"]
