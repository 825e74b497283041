"""Finding a publisher's files in a folder or a zip, however far the user has unpacked it."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path

from common.errors import FedsenseError
from common.limits import MAX_FILE_BYTES

MAX_DEPTH = 3


@contextmanager
def opened(source: Path, marker: str, title: str) -> Iterator[Traversable]:
    """Yield the folder at or below `source`, perhaps inside zips, that holds `marker`."""
    try:
        root = _search(source, marker, MAX_DEPTH)
        if root is None:
            raise FedsenseError(
                f"{source} does not hold {title}: no '{marker}' was found. "
                "Set data-dir to the publisher's zip file or its unpacked folder."
            )
        yield root
    except (zipfile.BadZipFile, zlib.error) as error:
        raise FedsenseError(f"{source} is or holds a damaged zip file: {error}.") from None


def source_files(source: Path, root: Traversable, names: list[str]) -> list[Path]:
    """Return the files on disk whose content decides what `names` under `root` hold."""
    if isinstance(root, Path):
        return [root / name for name in names if (root / name).is_file()]
    return [source] if source.is_file() else sorted(source.rglob("*.[zZ][iI][pP]"))


def _search(place: Traversable, marker: str, depth: int) -> Traversable | None:
    if place.is_file():
        if not place.name.lower().endswith(".zip"):
            return None
        place = _enter_zip(place)
    if (place / marker).is_file() or (place / marker).is_dir():
        return place
    children = [child for child in place.iterdir() if not child.name.startswith((".", "__MACOSX"))]
    for child in sorted(children, key=lambda child: (child.is_file(), child.name)) if depth else []:
        if (found := _search(child, marker, depth - 1)) is not None:
            return found
    return None


def _enter_zip(file: Traversable) -> Traversable:
    # Seeking inside a compressed member is slow, so an inner zip is read into memory.
    archive = zipfile.ZipFile(file if isinstance(file, Path) else io.BytesIO(file.read_bytes()))
    if any(member.file_size > MAX_FILE_BYTES for member in archive.infolist()):
        raise FedsenseError(f"{file.name} holds a file over the limit of {MAX_FILE_BYTES // 2**30} GiB.")
    return zipfile.Path(archive)
