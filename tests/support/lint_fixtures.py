import pytest

from tests.rules.images import efa_image
from tests.support.linting import Directory


@pytest.fixture
def directory(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "lint-cache"))
    (tmp_path / ".git").mkdir()
    return Directory(tmp_path)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return efa_image.build(tmp_path_factory.mktemp("efa-image"))
