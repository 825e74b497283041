import pytest

from tests.fedsense.aggregation.private.devices import Devices


@pytest.fixture
def fleet():
    return Devices(6)
