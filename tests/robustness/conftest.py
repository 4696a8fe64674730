import pytest

from tests.robustness.properties import Property


@pytest.fixture
def for_all(request):
    return Property(request.node.name).check
