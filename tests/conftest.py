import os
from unittest import mock

import pytest
from hypothesis import settings

from fedsense.environment import switches
from tests.helpers import make_windows, write_recordings

os.environ.update(switches(), HF_HUB_OFFLINE="1")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the machine's real power."""
    with mock.patch.object(os, "fsync", lambda _: None):
        yield


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower-home"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def windows(tmp_path_factory):
    """Settings for a small data set of four classes of windows."""
    path = make_windows(tmp_path_factory.mktemp("data") / "windows.npz")
    return {"dataset": "arrays", "data-dir": path, "num-clients": 4, "dimension": 256, "num-clusters": 6}


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """A folder with three devices' made-up recordings."""
    return write_recordings(tmp_path_factory.mktemp("recordings"))


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    """An untrained ResNet-18, as a user's own weights file."""
    import torch
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("encoder") / "resnet18.safetensors"
    save_file(resnet18().state_dict(), path)
    return {"encoder-weights": path, "image-size": 32}
