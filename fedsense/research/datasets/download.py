"""Fetching a publisher's archive once, with a progress bar and a checksum."""

import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from common.errors import FedsenseError
from common.store.atomic import writing_to


@dataclass(frozen=True)
class Download:
    """A file on the web, as it is expected to be."""

    url: str
    file_name: str
    sha256: str

    def fetch(self, cache_root: Path) -> Path:
        """Return the local copy, downloading it if there is none."""
        path = cache_root / "downloads" / self.file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):  # several Ray workers may ask at once
            if not path.exists():
                self._download(path)
        return path

    def _download(self, path: Path) -> None:
        import pooch

        by_hand = f"Download {self.url} yourself and set data-dir to the zip file."
        try:
            with writing_to(path):
                pooch.retrieve(self.url, self.sha256, path.name, path.parent, progressbar=sys.stderr.isatty())
        except OSError as error:
            raise FedsenseError(f"The download failed ({type(error).__name__}). {by_hand}") from None
        except ValueError:
            raise FedsenseError(f"The download has the wrong SHA-256 and was discarded. {by_hand}") from None
