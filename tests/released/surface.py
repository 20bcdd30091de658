"""The names, options and seeded data of whichever opspec is imported."""

import hashlib
import inspect

import click

import opspec
from opspec.cli import main


def commands(group, path=""):
    found = {}
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            found |= commands(command, f"{path}{name} ")
        formatter = click.HelpFormatter(width=1000)
        command.format_options(click.Context(command), formatter)
        words = (line.strip().partition("  ")[0] for line in formatter.getvalue().splitlines())
        options = {w.strip(",") for each in words for w in each.split() if w.startswith("-")}
        found[path + name] = sorted(options)
    return found


def signature(function):
    return described(inspect.signature(function).parameters.values())


def described(parameters):
    return [p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters]


def python_names():
    found = {}
    for name in opspec.__all__:
        value = getattr(opspec, name)
        found[name] = [] if inspect.isclass(value) else signature(value)
        members = {*dir(value), *getattr(value, "__dataclass_fields__", ())}
        for member in sorted(each for each in members if not each.startswith("_")):
            held = getattr(value, member, None)
            found[f"{name}.{member}"] = signature(held) if inspect.isfunction(held) else []
    return found


def seeded_data(folder):
    """Each case's id, with a digest of its tensors."""
    found = {}
    for path in sorted(set(folder.glob("*.yaml")) - {folder / "known-failures.yaml"}):
        for case in opspec.load(path).cases(seed=3):
            tensors = sorted((case.inputs | case.constants).items())
            data = b"".join(name.encode() + array.tobytes() for name, array in tensors)
            found[case.id] = hashlib.sha256(data).hexdigest()[:16]
    return found


def surface(folder, ops):
    return {
        "commands": commands(main),
        "python": python_names(),
        "ops": {name: described(op.signature.parameters.values()) for name, op in ops.items()},
        "data": seeded_data(folder / "specs"),
    }
