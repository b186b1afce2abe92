import pytest
from stand_in import StandIn

from kix import launcher


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def private_files(monkeypatch, cache_folder, tmp_path):
    """Keeps a test away from the user's cache and store."""
    monkeypatch.setenv("KIX_CACHE", str(cache_folder))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gpu(monkeypatch):
    """CPU tensors count as a GPU's."""
    stand_in = StandIn()
    for name, value in stand_in.environment.items():
        monkeypatch.setenv(name, value)
    for name, value in stand_in.patches().items():
        monkeypatch.setattr(launcher, name, value)
    return stand_in
