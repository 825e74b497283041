"""The table of data sets, and how each becomes the data of devices."""

from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Protocol

import numpy as np

from common.arrays import Array, digest
from common.data.benchmark import Benchmark
from common.data.device_data import DeviceData, DeviceLoader, Split
from common.data.features import with_window_features
from common.data.partitions import group_by_owner, partition
from common.data.recordings.layout.snapshot import Snapshot
from common.data.recordings.source import RecordingsSource
from common.errors import FedsenseError, not_a_choice
from common.randomness import generator
from common.settings import Overrides, Settings

DEFAULT_CLIENTS = 10


class Source(Protocol):
    """A value of `dataset`. With `for_features`, a source may offer features in place of raw samples.

    A source whose files may grow keeps their list in the `snapshot`, and holds the run to it.
    """

    @property
    def defaults(self) -> Overrides:
        """Values for the keys left at `auto`."""

    def remarks(self, settings: Settings) -> list[str]:
        """Return what the user should know of data that belongs to no device."""

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        """Return a loader for each simulated device, by its name."""

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> DeviceData:
        """Return all of `data-dir` as one real device's data."""


@dataclass(frozen=True)
class BenchmarkSource:
    """A data set that is loaded whole and dealt out. `module` has its `load` function."""

    module: str
    defaults: Overrides = field(default_factory=dict)

    def _load(self, settings: Settings, for_features: bool) -> tuple[Benchmark, str]:
        benchmark: Benchmark = import_module(self.module).load(settings, for_features=for_features)
        if settings.sample_rate not in (None, benchmark.layout.sample_rate):
            raise FedsenseError(f"dataset={settings.dataset} is not resampled. Leave sample-rate at auto.")
        data_digest = benchmark.digest
        if for_features and benchmark.layout.kind == "images":
            from common.data.image_features import with_image_features

            benchmark = with_image_features(benchmark, settings)
        if settings.evaluate_on == "validation":
            benchmark = benchmark.for_validation(settings.seed)
        return benchmark, data_digest

    def remarks(self, settings: Settings) -> list[str]:
        return []

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        benchmark, data_digest = self._load(settings, for_features)
        train = benchmark.train
        count = settings.num_clients or DEFAULT_CLIENTS
        if settings.partition == "subject" and train.subjects is not None and not settings.num_clients:
            count = len(np.unique(train.subjects))
        shares = partition(train.y, train.subjects, count, settings)
        # Each test sample goes to one device, so the summed counts are the global test score.
        test_owners = generator(settings.seed, "test").permutation(len(benchmark.test.y)) % count
        return {
            str(number): partial(_deal, benchmark, data_digest, str(number), *share)
            for number, share in enumerate(zip(shares, group_by_owner(test_owners, count), strict=True))
        }

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> DeviceData:
        if settings.dataset != "arrays":
            raise FedsenseError(
                f"dataset={settings.dataset} is for simulation. "
                "A real device reads dataset=recordings or arrays."
            )
        benchmark, data_digest = self._load(settings, for_features)
        everything = (np.arange(len(part.y)) for part in (benchmark.train, benchmark.test))
        return _deal(benchmark, data_digest, device, *everything)


def _deal(benchmark: Benchmark, data_digest: str, device: str, train: Array, test: Array) -> DeviceData:
    own_train = Split(benchmark.train.x[train], benchmark.train.y[train])
    own_test = Split(benchmark.test.x[test], benchmark.test.y[test])
    split_digest = digest(benchmark.digest, train, test)
    return DeviceData(device, benchmark.layout, own_train, own_test, data_digest, split_digest)


SOURCES: dict[str, Source] = {
    "watch": BenchmarkSource("common.data.watch"),
    "uci-har": BenchmarkSource("common.data.uci_har", {"start-factor": 1}),
    "pamap2": BenchmarkSource("common.data.pamap2", {"window": 256}),
    "cifar10": BenchmarkSource("common.data.cifar", {"num-clusters": 64, "dimension": 10_000}),
    "cifar100": BenchmarkSource(
        "common.data.cifar", {"num-clusters": 128, "dimension": 10_000, "network": "resnet18"}
    ),
    "arrays": BenchmarkSource("common.data.npz", {"device-prior": 0}),
    "recordings": RecordingsSource(),
}


def source_of(settings: Settings) -> Source:
    """Return the source that `dataset` names."""
    if settings.dataset not in SOURCES:
        raise not_a_choice("dataset", settings.dataset, SOURCES)
    return SOURCES[settings.dataset]


def simulated_devices(
    settings: Settings, snapshot: Snapshot | None = None, *, for_features: bool
) -> dict[str, DeviceLoader]:
    """Return a loader for each simulated device, by its name. Each does its work once."""
    loaders = source_of(settings).simulate(settings, snapshot, for_features=for_features)
    return {device: cache(partial(_prepared, loader, for_features)) for device, loader in loaders.items()}


def real_device(settings: Settings, device: str, snapshot: Snapshot, *, for_features: bool) -> DeviceData:
    """Return a real device's data."""
    return _prepared(
        lambda: source_of(settings).on_device(settings, device, snapshot, for_features=for_features),
        for_features,
    )


def _prepared(loader: DeviceLoader, for_features: bool) -> DeviceData:
    return with_window_features(loader()) if for_features else loader()
