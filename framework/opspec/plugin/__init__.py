"""The pytest plugin. Every pytest run loads it, so the rest is imported only for a spec."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from opspec.discovery import is_export, is_spec_file, is_yaml
from opspec.flags import FLAGS
from opspec.plugin.summary import Summary

_MISUSE = pytest.StashKey[pytest.UsageError]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(
        "opspec", "numerical specs (`opspec run` takes these without the prefix)"
    )
    for name, settings in FLAGS.items():
        group.addoption(f"--opspec-{name}", **settings)
    group.addoption(
        "--opspec-everywhere", action="store_true", help="take every YAML file as a spec"
    )
    parser.addini(
        "opspec_paths", "folders whose YAML files are specs", type="args", default=["specs"]
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opspec: a case of a YAML spec")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config), "opspec-summary")


def _in_spec_folder(path: Path, session: pytest.Session) -> bool:
    config = session.config
    # pytest also offers the files beside a folder that was named, and they were not asked for.
    if config.getoption("opspec_everywhere"):
        return any(map(session.isinitpath, path.parents))
    roots = {config.rootpath, config.invocation_params.dir}
    folders = (root / folder for root in roots for folder in config.getini("opspec_paths"))
    return any(map(path.is_relative_to, folders))


def _is_claimed(path: Path, session: pytest.Session) -> bool:
    return is_spec_file(path) and (path.stem.endswith(".opspec") or _in_spec_folder(path, session))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    try:
        return None if _MISUSE in parent.config.stash else _collector(file_path, parent)
    except pytest.UsageError as error:  # from here, pytest would show it with a traceback
        parent.config.stash[_MISUSE] = error
        return None


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if _MISUSE in session.config.stash:
            raise session.config.stash[_MISUSE]


def _collector(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    session = parent.session
    named = session.isinitpath(file_path)
    if (named and is_yaml(file_path)) or _is_claimed(file_path, session):
        try:
            from opspec.plugin.specs import SpecFile
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("iree"):
                raise
            why = (
                "a spec needs IREE's compiler (an export does not): pip install iree-base-compiler"
            )
            raise pytest.UsageError(why) from None
        if (name := str(file_path).encode(errors="backslashreplace").decode()) != str(file_path):
            raise pytest.UsageError(f"pytest cannot record a path that is not UTF-8; rename {name}")
        return SpecFile.from_parent(parent, path=file_path)
    asked = named or session.isinitpath(file_path.parent)
    exported = file_path.name == "manifest.json" and is_export(file_path.parent)
    if exported and (asked or _in_spec_folder(file_path, session)):
        from opspec.plugin.exports import ExportFile

        return ExportFile.from_parent(parent, path=file_path)
    return None


def _sends_batches(config: pytest.Config) -> bool:
    """Whether xdist should send each batch to one worker. Runs with no specs keep its own way."""
    named = [config.invocation_params.dir / arg.partition("::")[0] for arg in config.args]
    folders = [config.rootpath / folder for folder in config.getini("opspec_paths")]
    overlap = (
        a.is_relative_to(b) or b.is_relative_to(a) for a in named for b in folders if b.is_dir()
    )
    has_specs = config.getoption("opspec_everywhere") or any(map(is_yaml, named)) or any(overlap)
    return has_specs and config.getvalue("dist") == "load"


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Any:
    if not _sends_batches(config):
        return None
    from opspec.plugin.distribution import BatchScheduling

    return BatchScheduling(config, log)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["opspec_local"] = bool(node.gateway.spec.popen)
    node.workerinput["opspec_batches"] = _sends_batches(node.config)
