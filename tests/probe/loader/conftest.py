import pytest

from tests.probe.loader.agreement import compare
from tests.probe.loader.workshop import Toolchain, Workshop
from tests.support import require


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    require.programs("gcc", "as", "ld")
    return Toolchain(tmp_path_factory.mktemp("tools"))


@pytest.fixture(scope="session")
def arm_tools(tmp_path_factory):
    require.programs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    return Toolchain(tmp_path_factory.mktemp("arm-tools"), "aarch64")


@pytest.fixture
def shop(tmp_path, tools):
    return Workshop(tmp_path, tools)


class Result:
    """The model's last outcome, with paths relative to the workshop."""

    def __init__(self, shop, outcomes):
        def short(path):
            return path and path.removeprefix(f"{shop.directory}/")

        self.outcome, self.ok = outcomes[-1], outcomes[-1].ok
        own = [each for each in self.outcome.libraries if short(each["path"]) != each["path"]]
        self.files = {short(each["path"]): each["via"] for each in own}
        self.faults = [(each["kind"], each["name"], short(each["path"])) for each in self.outcome.faults]
        self.fault = self.outcome.faults[0] if self.faults else None


@pytest.fixture
def load(shop):
    """Model a start and some `dlopen`s, having checked that the real loader does the same."""

    def load(*steps, **settings):
        outcomes, difference = compare(shop, steps=steps, **settings)
        assert difference is None
        assert len(outcomes) == len(steps) + 1
        return Result(shop, outcomes)

    return load
