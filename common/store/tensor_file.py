"""The container of all that we store: safetensors, with JSON metadata, a version and a checksum."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from common.arrays import Arrays, digest
from common.errors import FedsenseError
from common.store.atomic import write_atomically
from common.store.migrations import migrated

FORMAT_VERSION = 4
Document = dict[str, Any]


def _checksum(arrays: Arrays, document: Document) -> str:
    return digest(document, *(part for name in sorted(arrays) for part in (name, arrays[name])))


def _require_room(size: int) -> None:
    """Raise MemoryError now if that is due: safetensors would panic, or end the process."""
    np.empty(size, np.uint8)


def pack(kind: str, arrays: Arrays, document: Document) -> bytes:
    """Serialise `arrays` and `document` as a file of the given kind, such as 'model'."""
    # safetensors writes an array's memory as it lies, so a strided view must be copied first.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "kind": kind,
        "format-version": FORMAT_VERSION,
        "checksum": _checksum(arrays, document),
        "document": document,
    }
    _require_room(3 * sum(array.nbytes for array in arrays.values()))
    return safetensors.numpy.save(arrays, metadata={"fedsense": json.dumps(header)})


def unpack(kind: str, content: bytes, source: object) -> tuple[Arrays, Document]:
    """Undo `pack`. `source` names the content in error messages."""
    _require_room(len(content))
    damaged = FedsenseError(f"{source} is damaged, or is not a fedsense {kind}.")
    try:
        arrays = safetensors.numpy.load(content)
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8:header_end])["__metadata__"]["fedsense"])
        if header["kind"] != kind:
            raise FedsenseError(f"{source} is a fedsense {header['kind']}, not a {kind}.")
        if header["format-version"] > FORMAT_VERSION:
            raise FedsenseError(
                f"{source} has format version {header['format-version']}, and this fedsense "
                f"reads up to {FORMAT_VERSION}. Upgrade fedsense."
            )
        if header["checksum"] != _checksum(arrays, header["document"]):
            raise damaged
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise damaged from None
    return migrated(kind, header["format-version"], arrays, header["document"])


def save(path: Path, kind: str, arrays: Arrays, document: Document) -> None:
    """Write a packed file atomically."""
    write_atomically(path, pack(kind, arrays, document))


def load(path: Path, kind: str) -> tuple[Arrays, Document]:
    """Read a file that `save` wrote."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FedsenseError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    return unpack(kind, content, path)
