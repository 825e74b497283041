"""What a device remembers of the windows that a run has summed, so that a continued run counts none twice.

A receipt holds a fingerprint of each labelled window. It stays on the device, and the server keeps its name.
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from common.arrays import Array, digest
from common.device_data import DeviceData, Split, in_blocks
from common.agreement import Overlap
from common.names import label_key
from common.randomness import generator
from common.store import tensor_file

KEPT_RECEIPTS = 60  # on a real device
# The last windows of a file may come out a little otherwise once it has grown.
STILL_THERE = 0.98


def receipt_name(run_id: str, *, is_cumulative: bool) -> str:
    """A cumulative receipt also has what the run's `init-model` had summed."""
    return digest(run_id, is_cumulative)[:16]


def _path(root: Path, device: str, name: str) -> Path:
    return root / f"receipt-{digest(device)[:16]}-{digest(name)[:16]}.safetensors"


def copy_receipts(source: Path, root: Path, counted: Mapping[str, str]) -> None:
    """Hand receipts on from one simulation to the next."""
    for device, name in counted.items():
        if (path := _path(source, device, name)).exists():
            root.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, _path(root, device, name))


def _fingerprints(split: Split, classes: tuple[str, ...]) -> Array:
    """Return a row for each labelled window: a hash of its values, and a hash of those and its label."""
    index, size = np.flatnonzero(split.y >= 0), int(np.prod(split.x.shape[1:]))
    factors = generator(0, "fingerprints").integers(2**62, size=size) * 2 + 1
    blocks = (np.ascontiguousarray(block, np.float32) for block in in_blocks(split.x, index))
    values = np.concatenate([factors[:0], *(b.reshape(-1, size).view(np.uint32) @ factors for b in blocks)])
    labels = np.array([int(digest(label_key(name))[:15], 16) for name in classes], np.int64)
    return np.column_stack([values, values ^ labels[split.y[index]]])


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

    def __init__(self, root: Path, data: DeviceData, counted: Mapping[str, str]) -> None:
        self._root, self._data, self._counted = root, data, counted

    def _is_summed(self, fingerprints: Array) -> Array:
        return np.isin(fingerprints[:, 1], _summed(self._root, tuple(self._counted.items())))

    def issue(self, run_id: str) -> Overlap:
        """Write a run's receipts, and return how much the device still has of what `init-model` summed."""
        root, data, device = self._root, self._data, self._data.device
        own, path = (
            _fingerprints(data.train, data.layout.classes),
            _path(root, device, self._counted.get(device, "")),
        )
        earlier = _read(path)
        for is_cumulative in {False, bool(self._counted)}:
            windows = np.unique(np.concatenate([own, earlier]), axis=0) if is_cumulative else own
            name = receipt_name(run_id, is_cumulative=is_cumulative)
            tensor_file.save(_path(root, device, name), "receipt", {"windows": windows}, {})
        if not self._counted:
            return "none"
        if device in self._counted and not path.exists():
            return "unknown"
        held = np.concatenate([own, _fingerprints(data.test, data.layout.classes)])
        if device in self._counted and np.isin(earlier[:, 0], held[:, 0]).sum() >= STILL_THERE * len(earlier):
            return "all"
        return "some" if self._is_summed(held).any() else "none"

    def prune(self) -> None:
        """Delete the oldest receipts."""
        pattern = f"{_path(self._root, self._data.device, '').name.rpartition('-')[0]}-*"
        for old in sorted(self._root.glob(pattern), key=os.path.getmtime)[:-KEPT_RECEIPTS]:
            old.unlink()

    def marked(self) -> DeviceData:
        """Mark the training windows that are summed already. Held-out ones that are cannot be scored."""
        data, marks = self._data, []
        for split in (data.train, data.test):
            marks.append(np.zeros(len(split), bool))
            marks[-1][split.y >= 0] = self._is_summed(_fingerprints(split, data.layout.classes))
        test = replace(data.test, y=np.where(marks[1], -1, data.test.y))
        return replace(data, train=replace(data.train, is_counted=marks[0]), test=test)
