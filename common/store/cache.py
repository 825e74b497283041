"""A folder of results that can be computed again, keyed by content and settings."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import platformdirs

from common.arrays import Array, Arrays, digest
from common.device_data import Samples
from common.errors import FedsenseError
from common.names import id_key
from common.store import tensor_file
from common.store.atomic import replacing
from common.store.row_file import RowFile
from common.store.tensor_file import Document

Entry = tuple[Arrays, Document]

# Raise this when cached values are computed differently, so that old entries go unused.
CACHE_VERSION = 7
BUDGET_BYTES = 2 * 2**30
IN_USE_SECONDS = 3600
_LOCKS_GUARD = threading.Lock()


@cache
def _entry_lock(_path: Path) -> threading.Lock:
    return threading.Lock()


def _mark(person: str) -> str:
    return digest(id_key(person))[:12]


class Cache:
    """Entries under `root/entries`, pruned to a budget with the least recently used going first."""

    def __init__(self, root: Path | None, budget_bytes: int = BUDGET_BYTES) -> None:
        self.root = root or platformdirs.user_cache_path("fedsense")
        self._budget_bytes = budget_bytes
        self._owner = "shared"

    def of(self, person: str) -> Self:
        """Return the cache for what is computed from one person's data, so that `forget` can find it."""
        own = copy(self)
        own._owner = _mark(person)
        return own

    def forget(self, withdrawn: Iterable[str], staying: Iterable[str]) -> None:
        """Delete every entry that is not known to be of one who stays."""
        kept = set(map(_mark, staying)) - set(map(_mark, withdrawn))
        for path in self.root.glob("entries/*"):
            if path.stem.rpartition(".")[2] not in kept:
                path.unlink(missing_ok=True)

    def path(self, name: str, key: object, suffix: str = ".safetensors") -> Path:
        """Return where the entry `name` for `key` lies."""
        return self.root / "entries" / f"{name}-{digest(CACHE_VERSION, key)}.{self._owner}{suffix}"

    def fetch(
        self, name: str, key: object, compute: Callable[[], Entry], is_kept: Callable[[Entry], bool] = bool
    ) -> Entry:
        """Return the stored entry. If it is missing or damaged, compute it, and store it if it `is_kept`."""
        path = self.path(name, key)
        with _LOCKS_GUARD:
            lock = _entry_lock(path)
        with lock:
            with suppress(FedsenseError):
                entry = tensor_file.load(path, "cache entry")
                mark_used(path)
                return entry
            entry = compute()
            if is_kept(entry):
                tensor_file.save(path, "cache entry", *entry)
        return entry

    def fetch_rows(
        self,
        name: str,
        key: object,
        shape: tuple[int, int],
        dtype: str,
        compute: Callable[[], Iterable[Array]],
    ) -> Samples:
        """Return a table too large to hold in memory, computing it in blocks of rows if it is missing."""
        rows = RowFile(self.path(name, key, ".rows"), shape, dtype)
        if not rows.is_whole():
            with replacing(rows.path) as file:
                for block in compute():
                    file.write(block.astype(dtype, copy=False).tobytes())
        mark_used(rows.path)
        return rows

    def content_digest(self, files: Sequence[Path]) -> str:
        """Return a digest of the files' bytes, read again only when a file has been touched."""

        def hash_files() -> Entry:
            return {}, {"digest": digest([sha256_of(file) for file in files])}

        stats = [(str(file), file.stat()) for file in files]
        stamps = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats]
        return str(self.fetch("digest", stamps, hash_files)[1]["digest"])

    def prune(self) -> None:
        """Delete entries beyond the budget, sparing those that a run may be using now."""
        entries = []
        for path in self.root.glob("entries/*"):
            with suppress(FileNotFoundError):  # another process may be pruning too
                stat = path.stat()
                entries.append((stat.st_mtime, max(stat.st_size, 4096), path))
        total = 0
        for used_at, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._budget_bytes and time.time() - used_at > IN_USE_SECONDS:
                path.unlink(missing_ok=True)


class NoCache(Cache):
    """Computes rows in memory each time, for a client that must write nothing."""

    def __init__(self) -> None:
        super().__init__(None)

    def fetch_rows(
        self,
        name: str,
        key: object,
        shape: tuple[int, int],
        dtype: str,
        compute: Callable[[], Iterable[Array]],
    ) -> Samples:
        return np.concatenate(
            [np.empty(0, dtype), *(block.astype(dtype).ravel() for block in compute())]
        ).reshape(shape)


def mark_used(path: Path) -> None:
    """Move an entry to the back of the queue for pruning."""
    with suppress(OSError):
        os.utime(path)


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
