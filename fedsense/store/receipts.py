"""What a device remembers of the windows that a run has summed, so that a continued run counts none twice.

A receipt holds a fingerprint of each labelled window. It stays on the device, and the server keeps its name.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from common.agreement import Overlap
from common.arrays import Array, digest
from common.device_data import DeviceData, Split
from common.store import tensor_file

KEPT_RECEIPTS = 60  # on a real device
# The last windows of a file may come out a little otherwise once it has grown.
STILL_THERE = 0.98


def receipt_name(run_id: str, *, is_cumulative: bool) -> str:
    """A cumulative receipt also has what the run's `init-model` had summed."""
    return digest(run_id, is_cumulative)[:16]


def _path(root: Path, device: str, name: str) -> Path:
    return root / f"receipt-{digest(device)[:16]}-{digest(name)[:16]}.safetensors"


def copy_state(source: Path, root: Path, counted: Mapping[str, str]) -> None:
    """Hand on from one simulation to the next what a real device would keep: receipts, groups and records."""
    paths = [_path(source, device, name) for device, name in counted.items()]
    for path in (*filter(Path.exists, paths), *source.glob("private/*/groups.json"), *source.glob("added-*")):
        copy = root / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _read(path: Path) -> Array:
    return tensor_file.load(path, "receipt")[0]["windows"] if path.exists() else np.zeros((0, 2), np.int64)


@lru_cache(maxsize=1)
def _summed(root: Path, counted: tuple[tuple[str, str], ...]) -> Array:
    found = [_read(_path(root, device, name))[:, 1] for device, name in counted]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *found]))


class Receipts:
    """A device's receipts. `counted` names, by device, the one for the windows that `init-model` has summed.

    Simulated devices share a folder, so they also know a window that another device had then.
    """

    def __init__(
        self,
        root: Path,
        device: str,
        counted: Mapping[str, str],
        fingerprints: Callable[[DeviceData, Split], Array],
    ) -> None:
        self._root = root
        self._device = device
        self._counted = counted
        self._fingerprints = fingerprints
        self._earlier = _path(root, device, counted.get(device, ""))

    def _labelled(self, people: Iterable[DeviceData], *, with_held_out: bool = False) -> Array:
        sides = ((data, side) for data in people for side in (data.train, data.test)[: 1 + with_held_out])
        found = [self._fingerprints(data, side)[side.y >= 0] for data, side in sides]
        return np.concatenate([np.zeros((0, 2), np.int64), *found])

    def _is_summed(self, fingerprints: Array) -> Array:
        return np.isin(fingerprints[:, 1], _summed(self._root, tuple(self._counted.items())))

    def overlap(self, people: Iterable[DeviceData]) -> Overlap:
        """Return how much the device still has of what `init-model` summed."""
        if not self._counted:
            return "none"
        if self._device in self._counted and not self._earlier.exists():
            return "unknown"
        earlier = _read(self._earlier)
        held = self._labelled(people, with_held_out=True)
        if self._device in self._counted and np.isin(earlier[:, 0], held[:, 0]).sum() >= STILL_THERE * len(
            earlier
        ):
            return "all"
        return "some" if self._is_summed(held).any() else "none"

    def issue(self, run_id: str, people: Iterable[DeviceData]) -> None:
        """Write the receipt of the windows that a run sums."""
        windows = self._labelled(people)
        if self._counted:
            windows = np.unique(np.concatenate([windows, _read(self._earlier)]), axis=0)
        name = receipt_name(run_id, is_cumulative=bool(self._counted))
        tensor_file.save(_path(self._root, self._device, name), "receipt", {"windows": windows}, {})

    def prune(self, kept: int = KEPT_RECEIPTS) -> None:
        """Delete the oldest receipts."""
        pattern = f"{_path(self._root, self._device, '').name.rpartition('-')[0]}-*"
        for old in sorted(self._root.glob(pattern), key=os.path.getmtime, reverse=True)[kept:]:
            old.unlink()

    def marked(self, data: DeviceData) -> DeviceData:
        """Mark the training windows that are summed already. Held-out ones that are cannot be scored."""
        train, test = (
            self._is_summed(self._fingerprints(data, side)) & (side.y >= 0)
            for side in (data.train, data.test)
        )
        held_out = replace(data.test, y=np.where(test, -1, data.test.y))
        return replace(data, train=replace(data.train, is_counted=train), test=held_out)
