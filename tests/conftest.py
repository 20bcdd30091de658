import sys

import pytest
from hypothesis import settings

from disasters import Disasters
from support import RUN_MODULES, Project, QuickProject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
