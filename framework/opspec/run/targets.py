"""From a target's name to its back end, and so to the target."""

import dataclasses
import re
from collections.abc import Sequence

from opspec.backends.protocol import Backend, Target, TargetRequest
from opspec.backends.registry import DEFAULT_KIND, list_kinds, load_backend
from opspec.base.text import split_lists
from opspec.errors import OpspecError
from opspec.run.flag_sweeps import Combination, format_flags, list_combinations
from opspec.run.settings import Settings, TargetSettings
from opspec_lowering.graph.errors import suggestion


def expand_target_names(names: Sequence[str], settings: Settings) -> list[str]:
    """The targets that lists of names stand for, with each sweep spelt out. Needs no compiler."""
    swept = list_swept_targets(settings)
    own = {name.lower(): name for name in (*swept, *settings.targets)}
    words = map(str.lower, split_lists(names))
    found = [own.get(word, word) for word in dict.fromkeys(words)]
    if not found:
        raise OpspecError(f"--target needs a name: {', '.join([*list_kinds(), *settings.targets])}")
    for name in found:
        if name.lower() not in own:
            _split_name(name, list(own.values()))
    members = ([each for each in swept if swept[each][0] == name] or [name] for name in found)
    return list(dict.fromkeys(each for names in members for each in names))


def list_swept_targets(settings: Settings) -> dict[str, tuple[str, Combination]]:
    """Each target that a `sweep` gives, by name: the target that has the sweep, and its values."""
    swept = {
        member: (name, combination)
        for name, own in settings.targets.items()
        for member, combination in list_combinations(name, own.sweep).items()
    }
    if taken := set(map(str.lower, swept)) & set(map(str.lower, settings.targets)):
        raise OpspecError(f"the target '{min(taken)}' has the name of one that a sweep gives")
    return swept


def resolve_targets(
    names: Sequence[str],
    settings: Settings,
    flags: Sequence[str] = (),
    iree: str | None = None,
    via: str | None = None,
    fusion: str = "auto",
) -> list[Target]:
    """The named targets, or the default. Raises OpspecError for one on which no case could run."""
    swept, targets = list_swept_targets(settings), []
    chosen = expand_target_names(names or [DEFAULT_KIND], settings)
    for name in chosen:
        if name not in swept:
            targets.append(_resolve_target(name, settings.targets.get(name), flags, iree, via))
            continue
        family, values = swept[name]
        own = _apply_sweep_values(family, settings.targets[family], values, flags)
        target = _resolve_target(name, own, flags, iree, via)
        targets.append(dataclasses.replace(target, family=family, sweep=values))
    if via not in (None, "linalg") and not any(
        each.backend.release_option == "iree" for each in targets
    ):
        raise OpspecError(f"--via is for IREE's targets, and has no effect on {', '.join(chosen)}")
    return [dataclasses.replace(each, fusion=fusion) for each in targets]


def _apply_sweep_values(
    name: str, own: TargetSettings, values: Combination, flags: Sequence[str]
) -> TargetSettings:
    fixed = {flag.partition("=")[0].lstrip("-") for flag in (*own.flags, *flags)}
    if both := [flag for flag in own.sweep if flag.lstrip("-") in fixed]:
        raise OpspecError(f"{name} sweeps {both[0]}, so neither its flags nor --flag may set it")
    base = own.base or (name if name in list_kinds() else None)
    return own.model_copy(update={"base": base, "flags": [*own.flags, *format_flags(values)]})


def _resolve_target(
    name: str, own: TargetSettings | None, flags: Sequence[str], iree: str | None, via: str | None
) -> Target:
    kind, variant, release = _split_base(name, own)
    own = own or TargetSettings()
    request = TargetRequest(
        name, kind, variant, tuple(own.flags), tuple(flags), own.device, own.via or via
    )
    target = open_backend(kind, iree, release).target(request)
    if own.via not in (None, target.via):
        raise OpspecError(f"the target {name} has `via`, which only IREE's targets take")
    fusions = target.stage_fusions if own.fusions is None else frozenset(own.fusions)
    return dataclasses.replace(target, stage_fusions=fusions, allow=target.allow.union(own.allow))


def _split_base(name: str, own: TargetSettings | None) -> tuple[str, str, str | None]:
    base = name
    if own:
        if not re.fullmatch(r"[\w.+-]+", name):
            raise OpspecError(f"a target's name is letters, digits and _ . + -, got '{name}'")
        base = own.base or (name if name in list_kinds() else "")
    return _split_name(base.lower()) if base else ("", "", None)


def find_backend(name: str, settings: Settings) -> type[Backend]:
    name, _ = list_swept_targets(settings).get(name, (name, ()))
    return load_backend(_split_base(name, settings.targets.get(name))[0] or DEFAULT_KIND)


def open_backend(kind: str = "", iree: str | None = None, release: str | None = None) -> Backend:
    """Opens a kind's back end, in the release that --iree, or the @ in a target's name, gives."""
    backend = load_backend(kind or DEFAULT_KIND)
    return backend.open(iree if backend.release_option == "iree" else release)


def _split_name(name: str, others: Sequence[str] = ()) -> tuple[str, str, str | None]:
    """Splits `KIND:VARIANT@RELEASE`, and checks each part."""
    start, at, release = name.partition("@")
    kind, _, variant = start.partition(":")
    if kind not in list_kinds():
        known = [*list_kinds(), *others]
        hint = suggestion({"hip": "rocm"}.get(kind, kind), known)
        raise OpspecError(
            f"unknown target '{name}'{hint or '; the targets are ' + ', '.join(known)}"
        )
    backend = load_backend(kind)
    if at and backend.release_option:
        raise OpspecError(f"'{name}': --{backend.release_option} chooses {backend.title}'s release")
    backend.check_variant(kind, variant)
    return kind, variant, release if at else None
