import pytest
from hypothesis import settings

from support import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(pytester):
    """An empty folder to work in, with `write(name, text)` and `opspec(*arguments)`."""
    return Project(pytester)
