"""Reading recordings: large and small files, a line at a time, and at the limits."""

import gzip
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fedsense
from benchmarks.measure import cpu_milliseconds
from common.device_data import MODEL_BLOCK
from fedsense.fleet.synthetic import SAMPLE_RATE, write_recording
from fedsense.methods.heads.fixed_features import fixed_features
from fedsense.store.run_folder import open_model

ROOT = Path(__file__).parent.parent
REPEATS = 3
LIVE_SECONDS = 30
MEMORY_CAP = 2 * 2**30
# The system's own figure for a child's memory is never below its parent's.
COMMAND = (
    "import atexit, sys; from fedsense.cli import main; "
    "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr)); main()"
)
BLOCK_ROWS = 10_000


def write_rows_of_signal(path: Path, rows: int, seed: int = 0, rate: int = 50, bout: int = 500_000) -> None:
    """Write a CSV with a time, six channels and a label."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count := min(rows, BLOCK_ROWS), 6)) * np.linspace(0.1, 2, count)[:, None]
    tails = [",".join(f"{value:.4f}" for value in row) for row in values]
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        file.write("time_ms,ax,ay,az,gx,gy,gz,label\n")
        file.writelines(
            f"{1000 * row // rate},{tails[row % BLOCK_ROWS]},class-{row // bout % 4}\n" for row in range(rows)
        )


def started(*arguments: object, is_capped: bool = False) -> subprocess.Popen[bytes]:
    """Start the command."""
    return subprocess.Popen(
        [sys.executable, "-c", COMMAND, *map(str, arguments)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=(lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)))
        if is_capped
        else None,
    )


def cost_of(process: subprocess.Popen[bytes], code: int = 0) -> tuple[float, float]:
    """Return a command's CPU seconds and peak megabytes, once it has ended with that code."""
    assert process.stdin is not None and process.stderr is not None
    process.stdin.close()
    (kilobytes,) = re.findall(rb"VmHWM:\s*(\d+)", process.stderr.read())
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == code, process.args
    return usage.ru_utime + usage.ru_stime, int(kilobytes) * 1024 / 1e6


def _check(folder: Path, *, exit_code: int = 0, is_capped: bool = False) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        return cost_of(started("check", folder, f"cache-dir={cache}", is_capped=is_capped), exit_code)


def reading() -> Iterator[str]:
    for rows, files in ((1_000_000, 1), (10_000_000, 1), (500, 2000)):
        with tempfile.TemporaryDirectory() as scratch:
            for number in range(files):
                write_rows_of_signal(Path(scratch, f"device/{number}/a.csv"), rows, number)
            seconds, megabytes = np.median([_check(Path(scratch)) for _ in range(REPEATS)], axis=0)
        yield f"{files:,} x {rows:,} rows: {seconds:.1f} CPU s and {megabytes:.0f} MB"


def day() -> Iterator[str]:
    """From a day's CSV of six channels at 100 Hz to its diary; and the features beside MiniRocket's."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for device in range(3):
            write_rows_of_signal(
                scratch / f"study/{device}/a.csv", 2 * BLOCK_ROWS, device, 100, BLOCK_ROWS // 4
            )
        places = (f"data-dir={scratch}/study", f"output-dir={scratch}/run", f"cache-dir={scratch}/cache")
        cost_of(started("run", "strategy=pooled", *places))
        write_rows_of_signal(scratch / "day/ann/a.csv", 100 * 86_400, rate=100)
        seconds, megabytes = cost_of(
            started("diary", scratch / "run", scratch / "day", "-o", scratch / "out", places[2])
        )
        yield f"a day takes {seconds:.0f} CPU s and {megabytes:.0f} MB"
        stored = open_model(scratch / "run")
    from aeon.transformations.collection.convolution_based import MiniRocket

    windows = np.random.default_rng(0).normal(size=(MODEL_BLOCK, 6, 128)).astype("f")
    rocket = MiniRocket(n_jobs=1, random_state=0).fit(windows)
    with threadpool_limits(1):
        ours, theirs = cpu_milliseconds(
            [
                lambda: fixed_features(windows, stored.federation, stored.triads),
                lambda: rocket.transform(windows),
            ]
        )
    yield f"features of {len(windows)} windows: ours {ours:.0f} ms, MiniRocket's {theirs:.0f} ms"


def live() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        path, run = Path(scratch, "data/a.csv"), Path(scratch, "run")
        write_recording(path, 0)
        fedsense.run(
            strategy="feduhd",
            dataset="recordings",
            data_dir=path.parent,
            output_dir=run,
            cache_dir=Path(scratch, "cache"),
        )
        lines = path.read_bytes().splitlines(keepends=True)[: 1 + LIVE_SECONDS * SAMPLE_RATE]

        def cpu_seconds(parts: list[bytes]) -> float:
            process, began = started("predict", run, "-"), time.monotonic()
            assert process.stdin is not None
            for number, part in enumerate(parts):
                time.sleep(max(began + number / SAMPLE_RATE - time.monotonic(), 0))
                process.stdin.write(part)
                process.stdin.flush()
            return cost_of(process)[0]

        pairs = [(cpu_seconds(lines), cpu_seconds([b"".join(lines)])) for _ in range(3)]
    by_line, at_once = map(statistics.median, zip(*pairs, strict=True))
    yield f"{LIVE_SECONDS} s by line: {by_line:.2f} CPU s, {by_line / at_once:.2f} times the rows at once"


def limits() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        write_rows_of_signal(sound := Path(scratch, "sound/a.csv"), 1000)
        content = sound.read_bytes()
        cases = {
            "8 million blank lines": ("a.csv.gz", gzip.compress(content + b"\n" * 8_000_000), None, 0),
            "a line of 2 MiB": ("a.csv", content + b"1" * 2**21 + b"\n", None, 1),
            "a file of 5 GiB": ("a.csv", content, 5 * 2**30, 1),
        }
        for title, (name, start, size, exit_code) in cases.items():
            (folder := Path(scratch, title)).mkdir()
            (folder / name).write_bytes(start)
            os.truncate(folder / name, size or len(start))
            seconds, megabytes = _check(folder, exit_code=exit_code, is_capped=True)
            end = "refused" if exit_code else "read"
            yield f"{title}: {end} in {seconds:.1f} CPU s and {megabytes:.0f} MB"
