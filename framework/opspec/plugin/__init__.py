"""The pytest plugin. Every pytest run loads it, so the rest is imported only for a spec."""

import argparse
import os
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from opspec.base.suffixes import SOURCE_SUFFIXES
from opspec.base.text import clean_text
from opspec.plugin import reports, request
from opspec.plugin.collection import get_collection_facts
from opspec.plugin.summary import Summary
from opspec.plugin.user_code import StartupRecorder
from opspec.run import discovery
from opspec.run.discovery import is_nameable, is_spec_file
from opspec.run.flags import FLAGS
from opspec.run.user_code.startup import WORKER_VARIABLE

_MISUSE = pytest.StashKey[pytest.UsageError]()
_FOLDERS = pytest.StashKey[set[Path]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # No later hook is called if an option's value is wrong.
    if config := pluginmanager.get_plugin("pytestconfig"):
        given = config.invocation_params
        reports.claim_reports(list(map(str, given.args)), given.dir)
        pluginmanager.register(StartupRecorder(config), "opspec-hosting")
    group = parser.getgroup(
        "opspec", "numerical specs (`opspec run` takes these without the prefix)"
    )
    for name, settings in FLAGS.items():
        group.addoption(f"--opspec-{name}", **settings)
    group.addoption("--opspec-command", action="store_true", help=argparse.SUPPRESS)  # `opspec run`
    parser.addini(
        "opspec_paths", "folders whose YAML files are specs", type="args", default=["specs"]
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """By now the arguments have those of `addopts` too. A conftest.py may yet fail to load."""
    if args != list(map(str, early_config.invocation_params.args)):
        reports.claim_reports(args, early_config.invocation_params.dir)


def pytest_plugin_registered(plugin: object) -> None:
    if isinstance(plugin, ModuleType) and (plugin.__dict__.get("__file__") or "").endswith(
        "conftest.py"
    ):
        discovery.CONFTESTS_RUN.add(Path(str(plugin.__file__)))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opspec: a case of a YAML spec")
    request.refuse_empty_options(config)
    if config.getoption("opspec_command") and config.option.verbose < 2:
        config.option.force_short_summary = True  # or in CI, pytest prints each report twice
    if config.args_source == config.ArgsSource.TESTPATHS:
        config.args = [*config.args, *_find_unlisted_spec_folders(config)]
    if hasattr(config, "workerinput") or WORKER_VARIABLE in os.environ:
        return
    config.pluginmanager.register(Summary(config), "opspec-summary")


def _find_unlisted_spec_folders(config: pytest.Config) -> list[str]:
    """The folders of specs that `testpaths` says nothing of. Some other `specs` is left alone."""
    return [
        os.path.relpath(folder)
        for folder in request.list_spec_folders(config)
        if folder.is_dir()
        and not _overlaps(folder, config)
        and any(map(discovery.has_a_graph, discovery.walk_files(folder)))
    ]


def _overlaps(folder: Path, config: pytest.Config) -> bool:
    named = request.list_named_paths(config)
    return any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in named)


def _in_spec_folder(path: Path, config: pytest.Config) -> bool:
    # pytest also offers the files beside a folder that was named, and they were not asked for.
    is_everywhere = request.takes_every_yaml(config)
    if _FOLDERS not in config.stash:
        folders = (
            request.list_named_paths(config) if is_everywhere else request.list_spec_folders(config)
        )
        config.stash[_FOLDERS] = set(folders)
    return not config.stash[_FOLDERS].isdisjoint(path.parents)


@pytest.hookimpl(wrapper=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, bool | None, bool | None]:
    """Among specs, the folders that `opspec check` searches. --ignore and its like still hold."""
    if not collection_path.is_dir() or not _in_spec_folder(collection_path, config):
        return (yield)
    if not discovery.is_searched(collection_path):
        yield
        return True
    patterns = config.getini("norecursedirs")
    before = list(patterns)
    patterns[:] = [each for each in before if each not in discovery.BUILD_FOLDERS]
    try:
        return (yield)
    finally:
        patterns[:] = before


def _is_claimed(path: Path, config: pytest.Config) -> bool:
    return is_spec_file(path) and (path.stem.endswith(".opspec") or _in_spec_folder(path, config))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    try:
        return None if _MISUSE in parent.config.stash else _make_collector(file_path, parent)
    except pytest.UsageError as error:  # from here, pytest would show it with a traceback
        parent.config.stash[_MISUSE] = error
        return None


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if _MISUSE in session.config.stash:
            raise session.config.stash[_MISUSE]


def pytest_collectstart(collector: pytest.Collector) -> None:
    found = get_collection_facts(collector.config)
    kind = getattr(collector, "opspec_kind", None)
    found["specs"] += kind == "spec"
    found["exports"] += kind == "export"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    found = get_collection_facts(config)
    if _MISUSE not in config.stash and not session.testsfailed:
        request.refuse_idle_options(config, bool(found["specs"]), bool(found["exports"]))
    found["tests"] = sum(hasattr(item, "case_key") for item in items)
    yield
    if hasattr(config, "workeroutput"):
        config.workeroutput["opspec"] = found


def _make_collector(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    session = parent.session
    named = session.isinitpath(file_path)
    if (named and is_nameable(file_path)) or _is_claimed(file_path, parent.config):
        try:
            from opspec.plugin.specs import SpecFile
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("iree"):
                raise
            why = (
                "a spec needs IREE's compiler (an export does not): pip install iree-base-compiler"
            )
            raise pytest.UsageError(why) from None
        if (name := clean_text(str(file_path))) != str(file_path):
            raise pytest.UsageError(f"pytest cannot record a path that is not UTF-8; rename {name}")
        return SpecFile.from_parent(parent, path=file_path)
    asked = named or session.isinitpath(file_path.parent)
    if discovery.is_export_anchor(file_path) and (
        asked or _in_spec_folder(file_path, parent.config)
    ):
        from opspec.plugin.exports import ExportFile

        return ExportFile.from_parent(parent, path=file_path)
    if (
        file_path.suffix.lower() in SOURCE_SUFFIXES
        and _in_spec_folder(file_path, parent.config)
        and not discovery.find_export_anchor(file_path.parent)
    ):
        get_collection_facts(parent.config)["strays"].append(os.path.relpath(file_path))
    return None


def _sends_batches(config: pytest.Config) -> bool:
    """Whether xdist should send each batch to one worker. Runs with no specs keep its own way."""
    folders = filter(Path.is_dir, request.list_spec_folders(config))
    has_specs = (
        request.takes_every_yaml(config)
        or any(map(is_nameable, request.list_named_paths(config)))
        or any(_overlaps(folder, config) for folder in folders)
    )
    return has_specs and config.getvalue("dist") == "load"


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Any:
    if not _sends_batches(config):
        return None
    from opspec.plugin.scheduling import BatchScheduling

    return BatchScheduling(config, log)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["opspec_local"] = bool(node.gateway.spec.popen)
    node.workerinput["opspec_batches"] = _sends_batches(node.config)
