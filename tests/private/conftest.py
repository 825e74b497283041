import pytest

from tests.private.devices import Devices


@pytest.fixture
def fleet():
    return Devices(6)
