"""Outside pytest, runs the conftest.py files that pytest would, since they may define ops."""

import importlib
import importlib.util
import itertools
import os
import shlex
import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opspec.errors import OpspecError
from opspec.run.discovery import CONFTESTS_RUN, whole_path
from opspec.run.hosting.startup import CONFTEST_LOADS, Surroundings, running_code_of
from opspec.run.selection import spec_files

# In pytest's order: each file, and the tables or sections of it that configure pytest.
_CONFIGURATIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}


def load_conftests(paths: Sequence[Path]) -> None:
    """Those from pytest's root directory down to these paths, and to each spec under them."""
    paths = [whole_path(path) for path in paths]
    named = [path if path.is_dir() else path.parent for path in paths]
    below = (spec.parent for spec in spec_files(paths))
    folders = (f for each in dict.fromkeys([*named, *below]) for f in (*each.parents[::-1], each))
    found = [f / "conftest.py" for f in dict.fromkeys(folders) if (f / "conftest.py").is_file()]
    if CONFTESTS_RUN.issuperset(found):
        return
    root, settings = _root(named)
    python_path = settings.get("pythonpath", [])
    for entry in shlex.split(python_path) if isinstance(python_path, str) else python_path:
        _search_first(root / entry)
    imported = {
        getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
    }
    for file in found:
        if (
            file.parent not in root.parents
            and file not in CONFTESTS_RUN
            and str(file) not in imported
        ):
            load_conftest(file)


def find_project(paths: Sequence[Path]) -> Path:
    """pytest's root directory for these paths."""
    return _root([path if path.is_dir() else path.parent for path in map(whole_path, paths)])[0]


def _root(folders: Sequence[Path]) -> tuple[Path, Mapping[str, Any]]:
    """pytest's root directory for these folders, and its settings there."""
    common = Path(os.path.commonpath(folders))
    if found := _configured([common]):
        return found
    for folder in (common, *common.parents):
        if (folder / "setup.py").is_file():
            return folder, {}
    shared = Path(os.path.commonpath([Path.cwd(), common]))
    return _configured(folders) or (shared if shared.parents else common, {})


def _configured(starts: Sequence[Path]) -> tuple[Path, Mapping[str, Any]] | None:
    folders = [folder for start in starts for folder in (start, *start.parents)]
    for folder, name in itertools.product(folders, _CONFIGURATIONS):
        if (folder / name).is_file() and (settings := _pytest_settings(folder / name)) is not None:
            return folder, settings
    return next(((each, {}) for each in folders if (each / "pyproject.toml").is_file()), None)


def _pytest_settings(path: Path) -> Mapping[str, Any] | None:
    import configparser  # with no conftest.py, a command needs neither
    import tomllib

    table: Any
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".toml":
            table = tomllib.loads(text)
        else:
            table = configparser.RawConfigParser(strict=False)
            table.read_string(text)
        for key in _CONFIGURATIONS[path.name].split("."):
            table = table[key]
        return dict(table.get("ini_options", table))
    except (OSError, ValueError, KeyError, TypeError, configparser.Error):
        return {} if "pytest" in path.name else None


def load_conftest(file: Path) -> None:
    CONFTESTS_RUN.add(file)
    surroundings = Surroundings.capture()
    try:
        with running_code_of("conftest"):
            _import(file)
        CONFTEST_LOADS.append((file, surroundings))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest.importorskip raises no Exception
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        why = f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        if b"opspec" in file.read_bytes():
            CONFTESTS_RUN.remove(file)
            raise OpspecError(why) from error
        # It may need pytest around it, and have nothing to do with specs.
        warnings.warn_explicit(f"{why}; going on without it", RuntimeWarning, "opspec", 0)


def _import(file: Path) -> None:
    packages = list(itertools.takewhile(lambda f: (f / "__init__.py").is_file(), file.parents))
    names = [folder.name for folder in reversed(packages)]
    if names and all(name.isidentifier() for name in names):
        _search_first(packages[-1].parent)
        module = importlib.import_module(".".join([*names, "conftest"]))
    else:
        _search_first(file.parent)
        name = f"opspec_conftest:{file}".replace(".", "%2E")  # a dot would make it a package's
        found = importlib.util.spec_from_file_location(name, file)
        assert found and found.loader
        sys.modules[found.name] = module = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(module)
        except BaseException:
            del sys.modules[found.name]
            raise
    plugins = getattr(module, "pytest_plugins", ())
    for name in plugins.split(",") if isinstance(plugins, str) else plugins:
        if importlib.util.find_spec(name):  # else it is one of pytest's own, such as pytester
            importlib.import_module(name)


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
