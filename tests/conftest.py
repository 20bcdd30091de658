import os
import sys

import pytest
from hypothesis import settings

from disasters import Disasters
from support import RUN_MODULES, Project, QuickProject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The tests start many Pythons, which should neither compile our source anew nor spin threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With either of these, the pytests that we start would print more in CI than elsewhere.
os.environ.pop("CI", None)
os.environ.pop("BUILD_NUMBER", None)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with -m slow, or if it is named")


def pytest_collection_modifyitems(config, items):
    is_chosen = config.option.markexpr or config.option.keyword or "::" in "".join(config.args)
    if not is_chosen:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture
def reloaded():
    """Modules to put back once pytester has unloaded them: MLIR cannot be imported twice."""
    yield (modules := {})
    sys.modules.update(modules)


@pytest.fixture
def project(reloaded, pytester):
    """An empty folder to work in, with `write(name, text)` and `opspec(*arguments)`."""
    yield Project(pytester)
    for name, module in list(sys.modules.items()):
        if not str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
            reloaded[name] = module


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    with Disasters(tmp_path_factory.mktemp("forks"), preload=RUN_MODULES) as server:
        yield server


@pytest.fixture
def quick(forks, tmp_path):
    """As `project`, but a command is a fork of a Python that has imported opspec already."""
    return QuickProject(forks, tmp_path)
