"""Lists all that a function can reach by name: globals, closures, attributes and entries.

Within users' own code it follows every name. Of an installed package it takes only the public
settings, and of the standard library nothing. What the code assigns itself, such as a counter or
a library that it loads at its first call, is its working state and is left out.
"""

import argparse
import dis
import functools
import importlib
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from opspec.run.user_code.fingerprints import MOST_ITEMS, fingerprint_value, is_plain_key, is_scalar

MISSING = object()
_ROOT_NAME = "its function"
_CALLED_UNNAMED = {"__call__", "__init__", "__post_init__", "__getattr__", "__getitem__", "forward"}
_OF_TORCH_MODULES = {"_parameters", "_buffers", "_modules"}
_BAGS = (argparse.Namespace, types.SimpleNamespace)
_NOT_FOLLOWED = {*sys.stdlib_module_names, "opspec", "opspec_lowering", "pytest", "_pytest"}

# An entry is an item that a worker may do without, as a cache's. A link is one that it is never
# sent if it lacks it, as packages load their parts when first used. `keys` lists those of a dict.
Access = Literal["attribute", "cell", "item", "entry", "link", "import", "keys"]
Source = Literal["user", "package", "other"]
Place = Literal["variable", "attribute", "item"]  # what an assignment is to


class Fact(NamedTuple):
    """That one part of an object, such as an attribute, has a value with this fingerprint."""

    owner: int  # the fact whose value that object is; -1 for the root
    access: Access
    key: Any
    fingerprint: str  # empty where any value will do
    name: str  # as the user would write it


def read_part(owner: Any, access: Access, key: Any) -> Any:
    try:
        if access == "import":
            return sys.modules.get(key) or _import_module(key)
        if access == "cell":
            return owner.__closure__[key].cell_contents
        if access == "attribute":
            is_own = isinstance(owner, type) and key != "__mro__"
            return vars(owner)[key] if is_own else getattr(owner, key)
        return owner.get(key, MISSING) if isinstance(owner, dict) else owner[key]
    except (LookupError, AttributeError, ValueError):  # the last is from an empty cell
        return MISSING


def _import_module(name: str) -> object:
    try:
        return importlib.import_module(name)
    except Exception:  # the function will fail, if it gets that far
        return MISSING


def list_facts(root: dict[str, Any], key: str) -> tuple[list[Fact], list[Any]]:
    """A fact for all that `root[key]` can reach, each after its owner's; and their values."""
    walk = _Walk({key, *_CALLED_UNNAMED})
    while True:  # each function that it finds may name more of what it has passed
        known = walk.names_known
        walk.visit_all(root)
        if walk.names_known == known:
            return walk.facts, walk.values


def _classify_module(names: dict[str, Any]) -> Source:
    """Of the module with these globals."""
    package = str(names.get("__name__")).partition(".")[0]
    if package in _NOT_FOLLOWED:
        return "other"
    home = getattr(sys.modules.get(package), "__dict__", {})
    files = f"{names.get('__file__')} {home.get('__file__')}"
    is_installed = "site-packages" in files or "dist-packages" in files
    return "package" if is_installed or package in ("numpy", "torch", "triton") else "user"


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return _classify_module(vars(module) if module else {"__name__": kind.__module__}) == "user"


@functools.lru_cache(4096)
def _scan_code(code: types.CodeType) -> tuple[set[str], set[tuple[Place, str]]]:
    """The names and words that it uses, and those of them that it assigns."""
    used = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    assigned: set[tuple[Place, str]] = set()
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        is_local = before.opname.startswith("LOAD_FAST")
        if step.opname == "STORE_SUBSCR" and before.opname == "LOAD_CONST":
            assigned.add(("item", str(before.argval)))
        elif step.opname == "STORE_ATTR":
            assigned.add(("attribute", step.argval))
            assigned.update([] if is_local else [("variable", step.argval)])  # it may be a module's
        elif step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            is_setter = is_local and before.argval in parameters  # then its callers choose
            assigned.update([] if is_setter else [("variable", step.argval)])
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            inner_used, inner_assigned = _scan_code(inner)
            used, assigned = used | inner_used, assigned | inner_assigned
    return used, set() if code.co_name in ("__init__", "__post_init__") else assigned


@functools.lru_cache(4096)
def _list_imports(code: types.CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
    return own.union(*(_list_imports(c) for c in code.co_consts if isinstance(c, types.CodeType)))


class _Part(NamedTuple):
    access: Access
    key: Any
    name: str
    # For a dict of globals or of attributes, which of its keys count.
    scope: Source | Literal["instance", "module"] | None = None


class _Walk:
    def __init__(self, names: set[str]) -> None:
        self.facts: list[Fact] = []
        self.values: list[Any] = []
        self._names = names
        self._package_names: set[str] = set()
        self._assigned: dict[Place, set[str]] = {place: set() for place in get_args(Place)}

    @property
    def names_known(self) -> int:
        return sum(map(len, (self._names, self._package_names, *self._assigned.values())))

    def visit_all(self, root: dict[str, Any]) -> None:
        self.facts, self.values = [], []
        seen = set()
        roots = [_Part("item", key, _ROOT_NAME) for key in sorted(self._names & root.keys())]
        waiting: list[tuple[int, Any, list[_Part]]] = [(-1, root, roots)]
        for index, owner, parts in waiting:
            for part in parts:
                value = None if part.access == "keys" else read_part(owner, *part[:2])
                if value is MISSING:
                    continue
                fingerprint = (
                    "" if part.scope or part.access == "keys" else fingerprint_value(value)
                )
                access = "item" if part.access == "entry" and _is_code(value) else part.access
                self.facts.append(Fact(index, access, part.key, fingerprint, part.name))
                self.values.append(value)
                if id(value) not in seen and not is_scalar(value):
                    seen.add(id(value))
                    waiting.append(
                        (len(self.facts) - 1, value, list(self._list_parts(value, part)))
                    )

    def _list_parts(self, value: Any, at: _Part) -> Iterator[_Part]:
        kind, name = type(value), at.name
        if at.scope:
            yield from self._list_namespace_parts(dict(value), at)
        elif issubclass(kind, dict | list | tuple):
            yield from self._list_container_parts(value, name)
        elif kind is types.FunctionType:
            yield from self._list_function_parts(value, name)
        elif issubclass(kind, types.ModuleType):
            yield _Part("attribute", "__dict__", "", _classify_module(vars(value)))
        elif issubclass(kind, type):
            if _is_users_class(value):
                used = sorted(self._names & vars(value).keys() - self._assigned["attribute"])
                yield from (_Part("attribute", key, f"{value.__name__}.{key}") for key in used)
                yield _Part("attribute", "__mro__", name)
        else:
            yield from self._list_object_parts(value, name)

    def _list_container_parts(self, value: Any, name: str) -> Iterator[_Part]:
        if len(value) > MOST_ITEMS:
            return
        if not isinstance(value, dict):
            yield from (_Part("item", n, f"{name}[{n}]") for n in range(len(value)))
            return
        keys, assigned = list(filter(is_plain_key, list(value))), self._assigned["item"]
        yield _Part("keys", (*keys, *sorted(assigned)), name)
        yield from (_Part("entry", k, f"{name}[{k!r}]") for k in keys if k not in assigned)

    def _list_function_parts(self, function: types.FunctionType, name: str) -> Iterator[_Part]:
        source, code = _classify_module(function.__globals__), function.__code__
        used, assigned = _scan_code(code)
        yield _Part("attribute", "__globals__", "", source)
        yield _Part("attribute", "__wrapped__", name)
        if source == "package":
            self._package_names |= used
        if source != "user":
            return
        self._names |= used
        for kind, key in assigned:
            self._assigned[kind].add(key)
        for module in sorted(_list_imports(code) & sys.modules.keys()):
            yield _Part("import", module, module)
        yield _Part("attribute", "__dict__", name, "instance")
        for key in ("__defaults__", "__kwdefaults__"):
            yield _Part("attribute", key, f"{name}.{key}")
        for place, key in enumerate(code.co_freevars):
            if key not in self._assigned["variable"]:
                yield _Part("cell", place, f"{key} in {function.__qualname__}")

    def _list_object_parts(self, value: Any, name: str) -> Iterator[_Part]:
        kind = type(value)
        through = {
            functools.partial: ("func", "args", "keywords"),
            types.MethodType: ("__func__", "__self__"),
            staticmethod: ("__func__",),
            classmethod: ("__func__",),
            property: ("fget",),
        }
        yield from (_Part("attribute", key, f"{name}.{key}") for key in through.get(kind, ()))
        has_dict = bool(kind.__dictoffset__)
        torch_module = getattr(sys.modules.get("torch.nn"), "Module", ())
        is_torchs, is_users = issubclass(kind, torch_module), _is_users_class(kind)
        if is_users:
            yield _Part("attribute", "__class__", name)
            slots = sorted(
                self._names.intersection(getattr(kind, "__slots__", ()))
                - self._assigned["attribute"]
            )
            yield from (_Part("attribute", key, f"{name}.{key}") for key in slots)
        if has_dict and (is_users or is_torchs or kind in _BAGS):
            yield _Part("attribute", "__dict__", name, "module" if is_torchs else "instance")
        elif has_dict and callable(value):  # a cache's wrapper, or a kernel of Triton's
            own = vars(value)
            yield from (
                _Part("attribute", key, name) for key in ("__wrapped__", "fn") if key in own
            )

    def _list_namespace_parts(self, names: dict[str, Any], at: _Part) -> Iterator[_Part]:
        if at.scope in ("instance", "module"):
            keys = self._names & names.keys()
            if at.scope == "module":
                keys |= {key for key in names if key in _OF_TORCH_MODULES or key[0] != "_"}
            keys -= self._assigned["attribute"]
            yield from (_Part("entry", k, f"{at.name}.{k}") for k in sorted(keys))
            return
        module = str(names.get("__name__")).partition(":")[0].removeprefix("opspec_")
        keys = self._names & names.keys() if at.scope == "user" else set()
        if at.scope == "package":
            keys = {k for k in self._package_names & names.keys() if _is_setting(names[k])}
            keys |= {k for k in self._names & names.keys() if _is_public_part(names[k])}
        for key in sorted(keys - self._assigned["variable"]):
            if not key.startswith("__" if at.scope == "user" else "_"):
                is_link = at.scope == "package" and not _is_setting(names[key])
                yield _Part("link" if is_link else "item", key, f"{module}.{key}")


def _is_code(value: object) -> bool:
    return type(value) in (types.FunctionType, functools.partial)


def _is_setting(value: Any) -> bool:
    return is_scalar(value) or (type(value) is dict and all(map(is_scalar, list(value.values()))))


def _is_public_part(value: Any) -> bool:
    return _is_setting(value) or _is_code(value) or issubclass(type(value), types.ModuleType)
