import hashlib
import http.server
import pickle
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.agreement import Layout
from common.errors import FedsenseError
from common.models.signal_features import NAME, feature_count, signal_features
from fedsense.config.resolve import parse_settings
from fedsense.data import npz
from fedsense.data.partitions import partition
from fedsense.data.sources import simulated_devices
from fedsense.methods.scaling import federation_scaling, scaling_sums
from fedsense.research.datasets import cifar, pamap2, uci_har, watch
from fedsense.research.datasets.download import Download
from tests.helpers import train


def load(module, path=None, for_features=False, **settings):
    return module.load(parse_settings({"data-dir": path, **settings}), for_features=for_features)


@given(
    st.sampled_from(["dirichlet", "balanced-dirichlet", "iid", "subject"]),
    st.sampled_from([0.001, 0.1, 100]),
    st.integers(1, 30),
    st.integers(0, 40),
)
def test_every_partition_ends_with_each_sample_once_and_no_client_empty(kind, alpha, clients, spare):
    count = clients + spare
    settings = parse_settings({"partition": kind, "alpha": alpha, "seed": spare})
    shares = partition(np.arange(count) % 3, np.arange(count) % clients, clients, settings)
    assert len(shares) == clients and all(map(len, shares))
    assert sorted(np.concatenate(shares)) == list(range(count))


def test_alpha_sets_the_skew_and_balancing_evens_the_sizes():
    labels = np.arange(6000) % 6

    def counts(kind, alpha):
        shares = partition(labels, None, 10, parse_settings({"partition": kind, "alpha": alpha}))
        return np.array([np.bincount(labels[share], minlength=6) for share in shares])

    def purity(table):
        return table.max(axis=1).sum() / table.sum()

    assert purity(counts("dirichlet", 100)) < 0.22 and purity(counts("dirichlet", 0.1)) > 0.5
    balanced = counts("balanced-dirichlet", 0.1)
    assert purity(balanced) > 0.5 and np.ptp(balanced.sum(axis=1)) < 20 < np.ptp(
        counts("dirichlet", 0.1).sum(axis=1)
    )


def test_watch_and_its_split_by_subject():
    data = load(watch)
    assert (data.train.x.shape, len(data.test.y), set(data.test.subjects)) == ((2832, 6, 128), 773, {9, 10})
    validation = data.for_validation(seed=0)
    assert set(validation.test.subjects) == set(data.train.subjects) - set(validation.train.subjects)
    assert len(simulated_devices(parse_settings({"partition": "subject"}), for_features=False)) == 8
    with pytest.raises(FedsenseError, match="Set num-clients=8 or fewer"):
        simulated_devices(parse_settings({"partition": "subject", "num-clients": 9}), for_features=False)


def test_watch_refuses_a_changed_pickle(monkeypatch):
    monkeypatch.setattr(watch, "SHA256", "0" * 64)
    with pytest.raises(FedsenseError, match="not the expected file"):
        load(watch)


@pytest.fixture
def har_folder():
    root = Path("har/UCI HAR Dataset")
    for side, rows in (("train", 4), ("test", 2)):
        (root / side / "Inertial Signals").mkdir(parents=True)
        np.savetxt(root / side / f"X_{side}.txt", np.full((rows, 561), 0.5))
        for name in ("y", "subject"):
            np.savetxt(root / side / f"{name}_{side}.txt", np.arange(rows) % 2 + 1, fmt="%d", newline="\r\n")
        for number, channel in enumerate(uci_har.CHANNELS):
            np.savetxt(root / side / f"Inertial Signals/{channel}_{side}.txt", np.full((rows, 128), number))
    (root / "activity_labels.txt").write_text("1 WALKING\n2 SITTING\n")
    return root


def test_uci_har_from_a_folder_a_zip_or_the_publishers_zip_in_a_zip(har_folder):
    inner = Path(shutil.make_archive("UCI HAR Dataset", "zip", "har"))
    Path("downloads").mkdir()
    with zipfile.ZipFile("downloads/outer.zip", "w") as outer:
        outer.write(inner, inner.name)
    loaded = [
        load(uci_har, source) for source in (har_folder, "har", inner, "downloads/outer.zip", "downloads")
    ]
    assert len({data.digest for data in loaded}) == 1
    assert loaded[0].train.x[0, :, 0].tolist() == list(range(9)) and loaded[0].train.y.tolist() == [
        0,
        1,
        0,
        1,
    ]
    assert load(uci_har, "har", for_features=True).train.x.shape == (4, 561)
    assert load(uci_har, "har", for_features=True, features="computed").train.x.shape == (4, 9, 128)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "y_test.txt is missing"),
        (lambda p: p.write_text("1\n"), "has 1"),
        (lambda p: p.write_text("1\nx\n"), "y_test.txt is not"),
    ],
)
def test_uci_har_damage_is_named_even_after_caching(har_folder, damage, message):
    load(uci_har, har_folder)
    damage(har_folder / "test/y_test.txt")
    with pytest.raises(FedsenseError, match=message):
        load(uci_har, har_folder)


def test_a_download_is_checked_and_kept():
    Path("file").write_bytes(b"content")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"
        for bad, message in (
            (Download(url, "a", "0" * 64), "wrong SHA-256"),
            (Download(url + "s", "a", ""), "failed"),
        ):
            with pytest.raises(FedsenseError, match=f"{message}.*set data-dir"):
                bad.fetch(Path("cache"))
            assert not Path("cache/downloads/a").exists()
        good = Download(url, "a", hashlib.sha256(b"content").hexdigest())
        good.fetch(Path("cache"))
        server.shutdown()
    assert good.fetch(Path("cache")).read_bytes() == b"content"


def test_pamap2_in_the_publishers_format():
    folder = Path("PAMAP2_Dataset/Protocol")
    folder.mkdir(parents=True)
    for subject, activities in ((101, [0, 1, 4]), (109, [24, 0, 0])):
        table = np.tile(np.arange(54.0), (3000, 1))
        table[:, 0], table[:, 1], table[:, 2] = np.arange(3000) / 100, np.repeat(activities, 1000), np.nan
        table[:, 4] = np.arange(3000)
        table[1500:1503, 3:20] = table[2000:2100, 20:37] = np.nan  # a short drop-out, and a long one
        Path(folder, f"subject{subject}.dat").write_text(
            "\n".join(" ".join(f"{v:g}" for v in row) for row in table).replace("nan", "NaN")
        )
    data = load(pamap2, ".", window=100)
    assert data.train.x[0, 1:10, 0].tolist() == [5, 6, 10, 11, 12, 13, 14, 15, 21]
    assert {data.layout.classes[y] for y in data.test.y} == {"lying", "walking", "rope jumping"}
    assert (np.diff(data.train.x[:, 0]) == 1).all() and 2050 not in data.train.x[:, 0]
    for label in set(data.test.y):
        assert data.train.x[data.train.y == label, 0].max() < data.test.x[data.test.y == label, 0].min()
    assert train(dataset="pamap2", data_dir=".", window=100, num_clients=2, num_rounds=1)["evaluated"] == len(
        data.test.y
    )


def test_cifar_through_torchvision(monkeypatch):
    from torchvision.datasets import cifar as torchvision_cifar

    with pytest.raises(FedsenseError, match="set data-dir to its folder cifar-100-python"):
        load(cifar, ".", dataset="cifar100")
    monkeypatch.setattr(torchvision_cifar, "check_integrity", lambda *_: True)
    Path("cifar-100-python").mkdir()
    batch = {"data": np.repeat(np.arange(6, dtype="uint8"), 1024).reshape(2, -1), "fine_labels": [1, 0]}
    for name, content in (
        ("train", batch),
        ("test", batch),
        ("meta", {"fine_label_names": ["apple", "bed"]}),
    ):
        Path("cifar-100-python", name).write_bytes(pickle.dumps(content))
    data = load(cifar, "cifar-100-python", dataset="cifar100")
    assert data.train.x[1, 0, 0].tolist() == [3, 4, 5] and data.layout.classes == ("apple", "bed")


def test_arrays_take_labels_as_numbers_or_words():
    x = np.zeros((3, 2))
    for labels, classes in (
        ([7, -1, 2], ("2", "7")),
        ([[7.0], [np.nan], [2.0]], ("2", "7")),
        (["walk", "", "sit"], ("sit", "walk")),
    ):
        np.savez("a.npz", X_train=x, y_train=labels)
        data = load(npz, ".")
        assert (data.layout.classes, data.train.y.tolist()) == (classes, [1, -1, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 2))}, "no x_train, only: x"),
        ({"x_train": [[0, 1], [2, np.nan]]}, r"x_train\[1, 1\] is nan"),
        ({"x_train": np.zeros((2, 2)), "y_train": [0]}, "one value for each of 2"),
        ({"x_train": np.zeros((2, 2)), "y_train": [0, 2], "class_names": ["a", "b"]}, "from 0 to 1"),
        ({"x_train": np.zeros((2, 2)), "x_test": np.zeros((2, 3))}, "x_test"),
        ({"x_train": np.zeros((2, 128, 3))}, "swaps the two"),
        ({"x_train": np.zeros((2, 8, 8, 3))}, "must be uint8"),
        ({"x_train": np.array([{}, {}])}, "not Python objects"),
    ],
)
def test_bad_arrays(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(FedsenseError, match=message):
        load(npz, "a.npz")


def test_signal_features_by_hand():
    beat = np.sin(2 * np.pi * 10 * np.arange(128) / 128)
    features = signal_features(np.array([[np.arange(128), 2 * beat, -8 * beat]], "f"))[0]
    assert len(features) == feature_count(3, 128) == 3 * (5 + 8 + 8 + 1) + 3 * 2
    assert features[:5].tolist() == [6, 32, 64, 95, 121]
    bands = features[15:39].reshape(3, 8)
    assert bands[1].argmax() == 4 and bands[2, 4] == pytest.approx(2 * bands[1, 4])
    np.testing.assert_allclose(np.square(features[39:63].reshape(3, 8)).sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(features[63:66], 0, atol=1e-6)  # no channel is skewed
    assert features[68] == pytest.approx(-np.sqrt(8)) and features[71] == 0  # in step, neither leads


def test_balanced_scaling_removes_each_channels_unit():
    windows = np.random.default_rng(0).normal(size=(30, 3, 32)).astype("f")
    layout = Layout(shape=(3, 32), extractor=NAME, feature_count=feature_count(3, 32))

    def scaled(x):
        features = signal_features(x)
        mean, scale = federation_scaling(
            *(total / 30 for total in scaling_sums(features, layout)), layout, parse_settings({})
        )
        return (features - mean) / scale

    np.testing.assert_allclose(
        scaled(windows * np.float32([[9.81], [1], [1000]]) + 2), scaled(windows), atol=1e-4
    )
    assert np.isfinite(scaled(np.ones_like(windows))).all()
