"""The part of a model that an entry belongs to: `layers_3.mlp.gate` is in `layers_3.mlp`.

A spec's `scopes` give the names that an entry cannot spell, such as `layers.3`.
"""

from collections.abc import Mapping


def find_scope(entry: str, scopes: Mapping[str, str]) -> str:
    """The entry's own, or else by its longest prefix that is listed."""
    if entry in scopes:
        return scopes[entry]
    parts = entry.split(".")[:-1]
    for length in range(len(parts), 0, -1) if scopes else ():
        if (prefix := ".".join([*parts[:length], "*"])) in scopes:
            return ".".join([scopes[prefix], *parts[length:]])
    return ".".join(parts)


def list_scopes(wanted: Mapping[str, str]) -> dict[str, str]:
    """A short table by which each of these entries gets its scope, if it has one."""
    scopes: dict[str, str] = {}
    wanted = {entry: scope for entry, scope in wanted.items() if scope}
    for entry, scope in wanted.items():
        spelt, own = entry.split(".")[:-1], scope.split(".")
        while spelt[1:] and own[1:] and spelt[-1] == own[-1]:
            del spelt[-1], own[-1]
        if spelt and find_scope(entry, scopes) != scope:
            scopes.setdefault(".".join([*spelt, "*"]), ".".join(own))
    return scopes | {x: scope for x, scope in wanted.items() if find_scope(x, scopes) != scope}
