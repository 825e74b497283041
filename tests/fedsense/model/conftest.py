import pytest

import fedsense
from tests.days import write_study
from tests.helpers import train


@pytest.fixture(scope="session")
def pooled(recordings, tmp_path_factory):
    """The folder of a run on the made-up recordings."""
    folder = tmp_path_factory.mktemp("pooled")
    train(strategy="pooled", dataset="recordings", data_dir=recordings, output_dir=folder)
    return folder


@pytest.fixture(scope="session")
def wearer(recordings):
    """Ann's windows, which do not overlap, and their labels."""
    frame = fedsense.read(recordings / "ann")
    windows = frame[["acc_x", "acc_y", "acc_z"]].to_numpy().reshape(3, 2000, 3)[:, :1920]
    return windows.reshape(45, 128, 3).transpose(0, 2, 1), frame["label"][::2000].to_numpy().repeat(15)


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """The folder of a run that was taught to sit, walk and run, and saw nothing else."""
    folder = tmp_path_factory.mktemp("taught")
    fedsense.run(write_study(folder / "study"), output_dir=folder / "run")
    return folder / "run"
