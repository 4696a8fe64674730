import pytest

from tests.images import roots
from tests.support import images


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The directory that the cache's files are in."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    for name in ("DOCKER_AUTH_CONFIG", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    from rankdoctor.images.cache import directory

    return directory()


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return roots.with_programs(tmp_path_factory.mktemp("root"), "amd64")


@pytest.fixture(scope="session")
def layout(root, tmp_path_factory):
    """Two platforms, each with real programs."""
    directory = tmp_path_factory.mktemp("layout")
    arm = roots.with_programs(directory / "arm", "arm64")
    return images.build(directory / "oci", {"linux/amd64": root, "linux/arm64": arm}, **roots.SETTINGS)
