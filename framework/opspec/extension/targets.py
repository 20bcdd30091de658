"""The names that users may give to the targets of their kernels and compilers."""

import re

from opspec.backends import registry
from opspec.errors import OpspecError
from opspec.run.user_code.definitions import DEFINITIONS


def check_target_name(target: object, what: str) -> str:
    """Gives it in lower case. `what` is "kernel" or "compiler". Raises OpspecError."""
    if not (isinstance(target, str) and re.fullmatch(r"[A-Za-z0-9_][\w.+-]*", target, re.ASCII)):
        raise OpspecError(f"a target's name is letters, digits and _ . + -, got {target!r}")
    name = target.lower()
    if registry.is_installed(name):
        raise OpspecError(f"'{target}' is a compiler's target; give your {what}'s another name")
    for other in list(DEFINITIONS.values()):
        if other.target == name and not other.key.startswith(f"{name}:{what}:"):
            raise OpspecError(f"'{target}' is taken by {other.title}; give another name")
    return name
