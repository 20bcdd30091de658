"""Outside pytest, runs the conftest.py files that pytest would, since they may define ops."""

import importlib
import importlib.util
import itertools
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

from opspec.errors import OpspecError
from opspec.run.discovery import CONFTESTS_RUN, make_absolute
from opspec.run.selection import find_spec_files
from opspec.run.user_code.startup import CONFTEST_LOADS, ProcessContext, attribute_code_to


def load_conftests(paths: Sequence[Path]) -> None:
    """Runs each conftest.py from pytest's root directory down to these paths and their specs."""
    paths = [make_absolute(path) for path in paths]
    named = [path if path.is_dir() else path.parent for path in paths]
    below = (spec.parent for spec in find_spec_files(paths))
    folders = (f for each in dict.fromkeys([*named, *below]) for f in (*each.parents[::-1], each))
    found = [f / "conftest.py" for f in dict.fromkeys(folders) if (f / "conftest.py").is_file()]
    if CONFTESTS_RUN.issuperset(found):
        return
    root = find_project(named)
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
    """pytest's root directory for these paths. Its `pythonpath` setting also takes effect."""
    import pytest  # only a project with a conftest.py needs it, and `opspec.load` may have none

    # pytest only reads its configuration: it loads no conftest.py and no plugin, and hooks nothing.
    quiet = ["--noconftest", "--assert=plain", "-p", "no:capture", "-o", "required_plugins="]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.delenv("PYTEST_PLUGINS", raising=False)
        try:
            words = [*quiet, *(str(make_absolute(path)) for path in paths)]
            root = pytest.Config.fromdictargs({}, words).rootpath
        except pytest.UsageError as error:
            raise OpspecError(str(error)) from None
    sys.path[:] = dict.fromkeys(sys.path)  # each call has added `pythonpath` again
    return root


def load_conftest(file: Path) -> None:
    CONFTESTS_RUN.add(file)
    context = ProcessContext.capture()
    try:
        with attribute_code_to("conftest"):
            _import(file)
        CONFTEST_LOADS.append((file, context))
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
