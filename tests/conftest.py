import iree.compiler.ir  # noqa: F401 (pytester unloads what a test imports, which MLIR cannot bear)
import pytest
from hypothesis import settings

from disasters import Disasters
from support import RUN_MODULES, Project, QuickProject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(pytester):
    """An empty folder to work in, with `write(name, text)` and `opspec(*arguments)`."""
    return Project(pytester)


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    with Disasters(tmp_path_factory.mktemp("forks"), preload=RUN_MODULES) as server:
        yield server


@pytest.fixture
def quick(forks, tmp_path):
    """As `project`, but a command is a fork of a Python that has imported opspec already."""
    return QuickProject(forks, tmp_path)
