"""Reading recordings: time against rows, and memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import in_new_process
from common.settings import parse_settings

BLOCK_ROWS = 10_000


def write_rows_of_signal(path: Path, rows: int) -> None:
    """Write a CSV with a time, six channels and a label."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(BLOCK_ROWS, 6)) * np.linspace(0.1, 2, BLOCK_ROWS)[:, None]
    tails = [",".join(f"{value:.4f}" for value in row) for row in values]
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        file.write("time_ms,ax,ay,az,gx,gy,gz,label\n")
        file.writelines(
            f"{20 * row},{tails[row % BLOCK_ROWS]},class-{row // 500_000 % 4}\n" for row in range(rows)
        )


def _check(folder: str) -> None:
    from fedsense.recordings.check import check_recordings

    assert check_recordings(
        parse_settings({"data-dir": f"{folder}/data", "cache-dir": f"{folder}/cache"})
    ).rows


def reading() -> Iterator[str]:
    for rows in (1_000_000, 3_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_rows_of_signal(Path(scratch, "data/device/a.csv"), rows)
            _, seconds, megabytes = in_new_process(_check, scratch)
        yield f"{rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB"
