"""The translators, a module for each family. An op with none uses ONNX's function body."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

REASONS = {
    op: reason
    for reason, ops in {
        "the shape of its result depends on data": "NonMaxSuppression NonZero Unique",
        "its result is random": "Bernoulli Multinomial RandomNormal RandomNormalLike "
        "RandomUniform RandomUniformLike",
        "specs have no sequences": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence",
    }.items()
    for op in ops.split()
}
