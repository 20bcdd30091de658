import pytest

from opspec.backends.iree import gpus


@pytest.fixture
def unlisted_gpus():
    """For a test that changes which GPUs there are: a process lists them only once."""
    gpus.list_gpus.cache_clear()
    yield
    gpus.list_gpus.cache_clear()
