"""Fetching a publisher's archive once, with a progress bar and a checksum."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from common.errors import FedsenseError
from common.store.atomic import replacing


@dataclass(frozen=True)
class Download:
    """A file on the web, as it is expected to be."""

    url: str
    file_name: str
    size: int
    sha256: str

    def fetch(self, cache_root: Path) -> Path:
        """Return the local copy, downloading it if there is none."""
        from filelock import FileLock

        path = cache_root / "downloads" / self.file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):  # several Ray workers may ask at once
            if not path.exists():
                self._download(path)
        return path

    def _download(self, path: Path) -> None:
        import requests
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        by_hand = f"Download {self.url} yourself and set data-dir to the zip file."
        sha = hashlib.sha256()
        columns = (*Progress.get_default_columns(), DownloadColumn())
        try:
            with (
                requests.get(self.url, stream=True, timeout=30) as response,
                replacing(path) as file,
                Progress(*columns, console=Console(stderr=True)) as progress,
            ):
                response.raise_for_status()
                bar = progress.add_task(self.file_name, total=self.size)
                for chunk in response.iter_content(2**18):
                    sha.update(chunk)
                    progress.advance(bar, file.write(chunk))
                    if file.tell() > self.size:
                        break
                if sha.hexdigest() != self.sha256:
                    raise FedsenseError(f"The download has the wrong SHA-256 and was discarded. {by_hand}")
        except requests.RequestException as error:
            raise FedsenseError(f"The download failed ({type(error).__name__}). {by_hand}") from None
