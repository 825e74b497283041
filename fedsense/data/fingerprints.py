"""Hashes by which a device knows its windows again. They never leave it."""

import numpy as np

from common.arrays import Array, digest
from common.device_data import DeviceData, Split, in_blocks
from common.names import label_key
from common.randomness import generator
from common.store.cache import Cache, Entry
from fedsense.data.features import windows_of


def fingerprints(data: DeviceData, split: Split, cache: Cache) -> Array:
    """Return a row for each window of one side: a hash of its values, and a hash of those and its label."""
    windows = windows_of(split)
    size = int(np.prod(windows.shape[1:]))

    def compute() -> Entry:
        factors = generator(0, "fingerprints").integers(2**62, size=size) * 2 + 1
        blocks = (np.ascontiguousarray(block, np.float32) for block in in_blocks(windows))
        found = [block.reshape(-1, size).view(np.uint32) @ factors for block in blocks]
        return {"values": np.concatenate([factors[:0], *found])}, {}

    key = (data.cache_key, split is data.train, windows.shape)
    values = cache.of(data.name).fetch("fingerprints", key, compute)[0]["values"]
    labels = [int(digest(label_key(name))[:15], 16) for name in data.layout.classes]
    return np.column_stack([values, values ^ np.array([*labels, 0], np.int64)[split.y]])
