"""The table of data sets, and how each becomes the data of devices."""

from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Protocol

import numpy as np

from common import limits
from common.arrays import Array, digest
from common.device_data import DeviceData, Split
from common.errors import FedsenseError, not_a_choice
from common.options import Options, Overrides
from common.randomness import generator
from common.settings import Settings
from fedsense.data.benchmark import Benchmark, Side
from fedsense.data.dataset import Dataset
from fedsense.data.device import Device, DeviceLoader
from fedsense.data.features import with_upright_windows, with_window_features
from fedsense.data.partitions import group_by_owner, partition
from fedsense.data.recordings import RecordingsSource
from fedsense.data.selection import selected
from fedsense.plugins import DATASETS_GROUP, load_plugin, plugin_names
from fedsense.recordings.layout.snapshot import Snapshot

DEFAULT_CLIENTS = 10


class Source(Protocol):
    """A value of `dataset`. With `for_features`, a source may offer features in place of raw samples.

    A source whose files may grow keeps their list in the `snapshot`, and holds the run to it.
    """

    @property
    def defaults(self) -> Overrides:
        """Values for the keys left at `auto`."""

    @property
    def options(self) -> type[Options]:
        """Its own keys."""

    def remarks(self, settings: Settings) -> list[str]:
        """Return what the user should know of data that belongs to no device."""

    def withdrawn(self, settings: Settings) -> list[str]:
        """Return the simulated devices whose wearers have withdrawn."""

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        """Return a loader for each simulated device, by its name."""

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> Device:
        """Return all of `data-dir` as one real device's data."""


@dataclass(frozen=True)
class BenchmarkSource:
    """A data set that is loaded whole and dealt out. `module` has its `load` function."""

    module: str
    defaults: Overrides = field(default_factory=dict)
    options: type[Options] = Options

    def _read(self, settings: Settings, device: str | None, for_features: bool) -> Benchmark:
        if device and settings.dataset in SIMULATED_ONLY:
            raise FedsenseError(
                f"dataset={settings.dataset} is for simulation. A real device reads dataset=recordings or "
                "arrays."
            )
        benchmark: Benchmark = import_module(self.module).load(settings, for_features=for_features)
        return benchmark

    def _load(self, settings: Settings, device: str | None, for_features: bool) -> tuple[Benchmark, str]:
        benchmark = self._read(settings, device, for_features)
        if settings.sample_rate not in (None, benchmark.layout.sample_rate):
            raise FedsenseError(f"dataset={settings.dataset} is not resampled. Leave sample-rate at auto.")
        data_digest = benchmark.digest
        if for_features and benchmark.layout.kind == "images":
            from fedsense.data.image_features import with_image_features

            benchmark = with_image_features(benchmark, settings)
        if settings.holdout_fold:
            benchmark = benchmark.for_fold(settings.holdout_fold)
        if settings.evaluate_on == "validation":
            benchmark = benchmark.for_validation(settings.seed)
        return benchmark, data_digest

    def remarks(self, settings: Settings) -> list[str]:
        return []

    def withdrawn(self, settings: Settings) -> list[str]:
        return []

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        benchmark, data_digest = self._load(settings, None, for_features)
        train = benchmark.train
        count = settings.num_clients or DEFAULT_CLIENTS
        if settings.partition == "subject" and train.subjects is not None and not settings.num_clients:
            count = len(np.unique(train.subjects))
        shares = partition(train.y, train.subjects, count, settings)
        test_owners = _test_owners(benchmark, count, settings)
        return {
            str(number): partial(_deal, benchmark, data_digest, str(number), *share)
            for number, share in enumerate(zip(shares, group_by_owner(test_owners, count), strict=True))
        }

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> Device:
        benchmark, data_digest = self._load(settings, device, for_features)
        everything = (np.arange(len(part.y)) for part in (benchmark.train, benchmark.test))
        return _deal(benchmark, data_digest, device, *everything)


@dataclass(frozen=True)
class PluginSource(BenchmarkSource):
    """Another package's data set."""

    dataset: type[Dataset] = field(kw_only=True)

    def _read(self, settings: Settings, device: str | None, for_features: bool) -> Benchmark:
        from fedsense.data.npz import assemble

        try:
            arrays = self.dataset(settings).load(device)
            return assemble({name: np.asarray(array) for name, array in arrays.items()}, settings)
        except Exception as error:
            cause = error if isinstance(error, FedsenseError) else f"{type(error).__name__}: {error}"
            raise FedsenseError(
                f"The plug-in data set '{settings.dataset}' ({self.module}): {cause}"
            ) from None


def _test_owners(benchmark: Benchmark, count: int, settings: Settings) -> Array:
    """Give each test sample to one device, so that the summed counts are the global test score."""
    own, tested = benchmark.train.subjects, benchmark.test.subjects
    if settings.partition != "subject" or own is None or tested is None:
        return np.asarray(generator(settings.seed, "test").permutation(len(benchmark.test.y)) % count)
    # A person's samples stay together, and with that person's training samples if there are any.
    places = {person: at for at, person in enumerate(dict.fromkeys([*np.unique(own), *np.unique(tested)]))}
    return np.array([places[person] % count for person in tested], np.int64)


def _split(part: Side) -> Split:
    subjects = np.unique([] if part.subjects is None else part.subjects).tolist()
    names = (f"subject {subject}"[: limits.MAX_NAME_LENGTH] for subject in subjects)
    return Split(part.x, part.y, tuple(names) if len(subjects) <= limits.MAX_DEVICES else (), part.times)


def _deal(benchmark: Benchmark, data_digest: str, device: str, train: Array, test: Array) -> Device:
    most = max(len(train), len(test))
    if most > limits.MAX_SAMPLES:
        raise FedsenseError(f"{most:,} samples on one device are over the limit of {limits.MAX_SAMPLES:,}.")
    own_train = _split(benchmark.train.take(train))
    own_test = _split(benchmark.test.take(test))
    split_digest = digest(benchmark.digest, train, test)
    data = DeviceData(
        device, benchmark.layout, own_train, own_test, data_digest, split_digest, held_out=benchmark.held_out
    )
    return Device.of(data)


# A data set's own defaults are those of the papers.
SOURCES: dict[str, Source] = {
    "watch": BenchmarkSource("fedsense.research.datasets.watch"),
    "uci-har": BenchmarkSource("fedsense.research.datasets.uci_har", {"num-clusters": 12}),
    "pamap2": BenchmarkSource("fedsense.research.datasets.pamap2", {"window": 256}),
    "cifar10": BenchmarkSource("fedsense.research.datasets.cifar", {"num-clusters": 64, "dimension": 10_000}),
    "cifar100": BenchmarkSource(
        "fedsense.research.datasets.cifar", {"num-clusters": 128, "dimension": 10_000, "network": "resnet18"}
    ),
    "arrays": BenchmarkSource("fedsense.data.npz"),
    "recordings": RecordingsSource(),
}


SIMULATED_ONLY = ("watch", "uci-har", "pamap2", "cifar10", "cifar100")


@cache
def source_named(name: str) -> Source:
    """Return the source that a value of `dataset` names."""
    if name in SOURCES:
        return SOURCES[name]
    if plugin := load_plugin(DATASETS_GROUP, name, Dataset):  # type: ignore[type-abstract]
        return PluginSource(plugin.__module__, plugin.defaults, plugin.Options, dataset=plugin)
    raise not_a_choice("dataset", name, [*SOURCES, *plugin_names(DATASETS_GROUP)])


def simulated_devices(
    settings: Settings, snapshot: Snapshot | None = None, *, for_features: bool
) -> dict[str, DeviceLoader]:
    """Return a loader for each simulated device, by its name. Each does its work once."""
    loaders = source_named(settings.dataset).simulate(settings, snapshot, for_features=for_features)
    return {
        device: cache(partial(_prepared, loader, settings, for_features))
        for device, loader in loaders.items()
    }


def real_device(settings: Settings, device: str, snapshot: Snapshot, *, for_features: bool) -> Device:
    """Return a real device's data."""
    return _prepared(
        lambda: source_named(settings.dataset).on_device(
            settings, device, snapshot, for_features=for_features
        ),
        settings,
        for_features,
        is_real=True,
    )


def _prepared(
    loader: DeviceLoader, settings: Settings, for_features: bool, *, is_real: bool = False
) -> Device:
    def prepare(data: DeviceData) -> DeviceData:
        data = selected(data, settings, is_real=is_real)
        data = with_upright_windows(data, settings) if settings.orientation == "any" else data
        return with_window_features(data) if for_features else data

    return loader().changed_by(prepare)
