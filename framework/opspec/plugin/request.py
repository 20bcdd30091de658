"""What the command line asks for, and the options that would have no effect on what was found."""

import os
import re
from pathlib import Path

import pytest

from opspec.base.outputs import Output, require_distinct
from opspec.errors import OpspecError
from opspec.plugin.reports import mark_unfinished, open_report
from opspec.run.discovery import find_export_anchor, is_nameable, make_absolute
from opspec.run.flags import FLAGS

# An export would be reported as if it had been built or judged with these.
_BUILT_IN = ("flag", "seed", "fusion", "allow", "via", "layers")
ONLY_FOR_SPECS = (*_BUILT_IN, "level", "dim", "dtype", "batch", "no-cache", "max-memory")


def list_typed_options(config: pytest.Config) -> list[str]:
    """Our options on the command line. Those in `addopts` hold for all runs, so are left out."""
    words = {str(word).partition("=")[0] for word in config.invocation_params.args}
    return [name for name in FLAGS if f"--opspec-{name}" in words]


def list_option_words(config: pytest.Config) -> list[tuple[str, str]]:
    """The name and the word of each of our options that was set, and of each -W."""
    words = []
    for name, flag in FLAGS.items():
        if "dest" in flag:  # it only undoes another
            continue
        value = config.getoption(f"opspec_{name.replace('-', '_')}")
        if name == "layers" and value is False:
            words.append((name, "--no-layers"))
        elif value != flag.get("default") and value is not False:
            for each in value if isinstance(value, list) else [value]:
                words.append((name, f"--{name}" if each is True else f"--{name}={each}"))
    return words + [("W", f"-W{each}") for each in config.getoption("pythonwarnings", None) or ()]


def parse_shard(config: pytest.Config) -> tuple[int, int] | None:
    if (text := config.getoption("opspec_shard")) is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise pytest.UsageError(
            f"--shard must be I/N with I from 1 to N, such as 2/8, got '{text}'"
        )
    return int(match[1]), int(match[2])


def spell_option(config: pytest.Config, name: str) -> str:
    return f"--{name}" if config.getoption("opspec_command") else f"--opspec-{name}"


def list_named_paths(config: pytest.Config) -> list[Path]:
    return [make_absolute(config.invocation_params.dir / a.partition("::")[0]) for a in config.args]


def list_spec_folders(config: pytest.Config) -> list[Path]:
    roots = dict.fromkeys([config.rootpath, config.invocation_params.dir])
    return [
        make_absolute(root / folder) for root in roots for folder in config.getini("opspec_paths")
    ]


def takes_every_yaml(config: pytest.Config) -> bool:
    """Whether each YAML file under the paths is a spec, as when `opspec run` is given paths."""
    return config.getoption("opspec_command") and config.args_source == config.ArgsSource.ARGS


def asks_for_specs(config: pytest.Config, found_any: bool) -> bool:
    if config.getoption("opspec_command") or list_typed_options(config):
        return True
    if config.args_source != config.ArgsSource.ARGS:
        return False
    return found_any and any(
        is_nameable(path)
        or find_export_anchor(path)
        or any(map(path.is_relative_to, list_spec_folders(config)))
        for path in list_named_paths(config)
    )


def only_lists(config: pytest.Config) -> bool:
    modes = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
    return any(config.getoption(mode, None) for mode in (*modes, "cacheshow"))


def open_reports(config: pytest.Config) -> dict[str, Output]:
    """The outputs, by form, of the reports that are known to be ours before collection."""
    outputs, folder = {}, config.invocation_params.dir
    try:
        for form in ("json", "html"):
            if name := config.getoption(f"opspec_{form}"):
                option = spell_option(config, form)
                outputs[form] = open_report(form, folder / name, option, list_named_paths(config))
                if only_lists(config) and form in list_typed_options(config):
                    raise OpspecError(f"{option} has no effect when no test is run")
        if config.getoption("xmlpath", None) and (outputs or _names_specs(config)):
            outputs["junitxml"] = open_junit(config)
        require_distinct(outputs.values())
        for form, output in () if only_lists(config) else outputs.items():
            mark_unfinished(form, output)
    except OpspecError as error:
        raise pytest.UsageError(str(error)) from None
    return outputs


def open_junit(config: pytest.Config) -> Output:
    """The output that --junitxml names. Raises OpspecError."""
    name = os.path.expanduser(os.path.expandvars(config.getoption("xmlpath")))  # noqa: PTH111
    path = config.invocation_params.dir / name
    return open_report("junitxml", path, "--junitxml", list_named_paths(config))


def _names_specs(config: pytest.Config) -> bool:
    """With no look at the files. The report's own path counts, as it may be a slip for a spec's."""
    paths = [*list_named_paths(config), Path(config.getoption("xmlpath"))]
    return asks_for_specs(config, False) or any(map(is_nameable, paths))


def refuse_empty_options(config: pytest.Config) -> None:
    """Most likely a shell variable was not set."""
    for name in list_typed_options(config):
        value = config.getoption(f"opspec_{name.replace('-', '_')}", None)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and not each.strip(", "):
                raise pytest.UsageError(f"{spell_option(config, name)} needs a value")


def refuse_idle_options(config: pytest.Config, has_specs: bool, has_exports: bool) -> None:
    typed = list_typed_options(config)
    if has_exports:
        idle = [name for name in typed if name in (_BUILT_IN if has_specs else ONLY_FOR_SPECS)]
        why = "on an export, which runs as it was built; export it again, or run its spec.yaml"
    elif has_specs or config.getoption("lf", None) or config.getoption("opspec_command"):
        return
    else:
        idle, why = typed, f"here: {explain_no_spec(config)}"
    if idle:
        names = ", ".join(spell_option(config, name) for name in idle)
        raise pytest.UsageError(f"{names} {'has' if len(idle) == 1 else 'have'} no effect {why}")


def explain_no_spec(config: pytest.Config) -> str:
    text = f"no spec was found in {', '.join(config.args)}"
    if takes_every_yaml(config):
        return text
    folders = ", ".join(config.getini("opspec_paths")) or "none"
    return f"{text}; name its file, or put it in a folder of `opspec_paths` ({folders})"
