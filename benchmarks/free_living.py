"""Real days and nights. FEDSENSE_DAY names demo.bin of the sleeppy wheel, and FEDSENSE_DATA has `nights`."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import fedsense
from benchmarks.days import real_days
from benchmarks.recordings import ROOT, cost_of, started
from fedsense.model.diary.epochs import measured
from fedsense.model.diary.sleep import nights_in, rests_in
from fedsense.model.reading import plain_study
from fedsense.recordings.index import UNWORN
from fedsense.recordings.signal import Signal
from fedsense.review.desk import Desk

AXES = ["acc_x", "acc_y", "acc_z"]
ASLEEP, AWAKE = (1, 2, 3, 5), (6, 7)
DAYS_IN_A_WEEK = 8  # copies of the 21 hours


@contextmanager
def _real_day() -> Iterator[Path]:
    """Yield a scratch folder whose `day` is a study of one wearer."""
    with tempfile.TemporaryDirectory() as name:
        Path(name, "day/ann").mkdir(parents=True)
        shutil.copy(os.environ["FEDSENSE_DAY"], Path(name, "day/ann/day.bin"))
        yield Path(name)


def _signal(folder: Path, cache: Path) -> Signal:
    ((_, signal),) = plain_study(folder, {"cache-dir": cache}).signals(needs_labels=False)
    return signal


def _peer(name: str) -> tuple[dict[str, list[object]], float, float]:
    """Return its results, its CPU seconds and its peak megabytes."""
    words = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers.py", name, os.environ["FEDSENSE_DAY"]]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        found = json.loads(process.stdout.read().splitlines()[-1])
        usage = os.wait4(process.pid, 0)[2]
    return found, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def _wrist_rows(rate: int) -> pd.DataFrame:
    """The labelled acceleration of `watch`, at another rate."""
    (days,) = real_days("watch")
    rows = days.rows[["device", "label", *days.channels[:3]]].set_axis(["device", "label", *AXES], axis=1)
    rows = rows.loc[rows.index.repeat(rate // 50)].reset_index(drop=True)
    return rows.assign(time=rows.groupby("device").cumcount() / rate)


def speed() -> Iterator[str]:
    with _real_day() as scratch:

        def diary(*model: Path, cache: str) -> str:
            own = ("-o", scratch / "out", "--force", "placement=wrist", f"cache-dir={scratch / cache}")
            return "{:.1f} CPU s and {:.0f} MB".format(
                *cost_of(started("diary", *model, scratch / "day", *own))
            )

        for name in ("skdh", "wristpy"):
            yield "{}: {:.1f} CPU s and {:.0f} MB".format(name, *_peer(name)[1:])
        yield f"without a model: {diary(cache='first')}; again: {diary(cache='first')}"
        for rate in (50, 100):
            run = scratch / f"run-{rate}"
            fedsense.run(data=_wrist_rows(rate), strategy="pooled", output_dir=run, cache_dir=scratch)
            yield f"a model at {rate} Hz: {diary(run, cache=str(rate))}; again: {diary(run, cache='first')}"


def measures() -> Iterator[str]:
    """The night and ENMO beside wristpy's, and calibration with planted errors."""
    with _real_day() as scratch:
        signal = _signal(scratch / "day", scratch)
        theirs = _peer("wristpy")[0]
        raw = measured(signal, calibrates=False).epochs
        first = round((raw["start"][0] - signal.index.moments[0] / 1e6) / 5)
        same = np.array(theirs["enmo"], float)[first : first + len(raw)]
        yield f"ENMO without calibration: {raw['enmo'].mean():.2f} mg, and wristpy's {same.mean():.2f}"
        cost_of(
            started(
                "diary", scratch / "day", "-o", scratch / "out", "placement=wrist", f"cache-dir={scratch}"
            )
        )
        ours = pd.read_csv(scratch / "out/nights.csv")[["start", "end", "sleep_minutes"]]
        yield f"nights: {ours.values}; wristpy's {theirs['nights']}"
        clean = measured(signal)
        yield f"as recorded: {next(iter(clean.fits.values()))}; ENMO {clean.epochs['enmo'].mean():.2f} mg"
        values = signal.rows[:][:, :3]
        for seed in range(5):
            rng = np.random.default_rng(seed)
            planted = values * rng.uniform(0.95, 1.05, 3).astype("f") + rng.uniform(-0.05, 0.05, 3).astype(
                "f"
            )
            _store(scratch / f"{seed}/ann", planted, signal.index.rate)
            found = measured(_signal(scratch / str(seed), scratch))
            (fit,) = found.fits.values()
            yield f"planted {seed}: {fit}; ENMO {found.epochs['enmo'].mean():.2f} mg"


def _store(folder: Path, values: np.ndarray, rate: float, start: str = "2026-03-02 12:00") -> None:
    times = pd.Timestamp(start) + pd.to_timedelta(np.arange(len(values)) * round(1e6 / rate), "us")
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(values, columns=AXES).assign(time=times).to_parquet(folder / f"{start[:10]}.parquet")


def nights() -> Iterator[str]:
    """Sleep against wake, by time, on the laboratory's nights."""
    counts = np.zeros(5)
    for path in sorted(Path(os.environ["FEDSENSE_DATA"], "nights").glob("*.npy")):
        runs = np.load(path)
        values = np.stack([(runs[axis].astype("f") - 128) / 32 for axis in "xyz"], axis=1)
        stages = runs["gt"].repeat(runs["d"])[::100]
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            _store(Path(scratch, "night/ann"), values.repeat(runs["d"], axis=0), 100, "2026-03-02 22:00")
            signal = _signal(Path(scratch, "night"), Path(scratch))
            epochs = measured(signal).epochs
            index = signal.index
        seconds = index.moments[0] / 1e6 + np.arange(len(stages))
        sleep = [night.sleep for night in nights_in(epochs, lambda _: "")]
        is_asleep = np.isin(stages, ASLEEP)
        is_scored = is_asleep | np.isin(stages, AWAKE)
        right = [
            ((np.searchsorted(np.ravel(ranges), seconds, side="right") % 2 == is_asleep) & is_scored).sum()
            for ranges in (sleep, rests_in(epochs))
        ]
        is_unworn = index.labels[index.stretch_of(np.arange(0, index.row_count, 100))] == UNWORN
        counts += [is_scored.sum(), *right, is_asleep.sum(), (is_unworn & is_asleep[: len(is_unworn)]).sum()]
    yield (
        f"ours {counts[1] / counts[0]:.1%} right, the plain rule {counts[2] / counts[0]:.1%}; "
        f"{counts[4] / counts[3]:.2%} of sleep is not-worn"
    )


def week() -> Iterator[str]:
    """Seven days of 100 Hz, as shifted copies of the real day: training beside a few labels, and the page."""
    with _real_day() as scratch:
        text = (scratch / "day/ann/day.bin").read_bytes()
        for device, rows in _wrist_rows(100).groupby("device"):
            (scratch / f"study/{device}").mkdir(parents=True)
            rows.drop(columns="device").set_axis(["label", "x", "y", "z", "time"], axis=1).to_parquet(
                scratch / f"study/{device}/labelled.parquet"
            )
        own = ("strategy=pooled", f"data-dir={scratch}/study", "channels=x,y,z", f"cache-dir={scratch}/cache")
        without = cost_of(started("run", *own, f"output-dir={scratch}/without"))[0]
        (scratch / "study/week").mkdir()
        for number in range(DAYS_IN_A_WEEK):
            # Another year and another offset make it no copy.
            shifted = re.sub(rb"(?<=Page Time:)\d{4}", b"%d" % (2011 + number), text)
            shifted = re.sub(rb"(?<=x offset:)-?\d+", b"%d" % (100 * number), shifted)
            (scratch / f"study/week/{number}.bin").write_bytes(shifted)
        seconds, megabytes = cost_of(started("run", *own, f"output-dir={scratch}/with"))
        yield f"an unlabelled week adds {seconds - without:.0f} CPU s to training, in {megabytes:.0f} MB"
        study = plain_study(scratch / "study", {"cache-dir": scratch / "cache"})
        desk = Desk(study, None, print)
        person = desk.study()["people"].index("week")
        while desk.person(person)["progress"] is not None:
            time.sleep(0.1)
        start, end = desk.person(person)["extent"]
        waits = []
        for length in (1, 60, 2000, 3600, 86_400, end - start):
            began = time.perf_counter()
            json.dumps(desk.view(person, start, start + length, 1400))
            waits.append(1000 * (time.perf_counter() - began))
        yield f"the slowest view of it, from a second to all, takes {max(waits):.0f} ms"


def minutes() -> Iterator[str]:
    """What a file a minute costs, beside the same rows in one file."""
    count = 600
    times = pd.date_range("2026-03-02", periods=6000 * count, freq="10ms")
    values = np.random.default_rng(0).normal([0, 0, 1], 0.1, (len(times), 3)).round(3)
    rows = pd.DataFrame(values, columns=AXES).assign(time=times.astype(str))
    seconds = []
    for files in (1, count):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "study/ann").mkdir(parents=True)
            for number, part in enumerate(np.array_split(np.arange(len(rows)), files)):
                rows.iloc[part].to_csv(Path(scratch, f"study/ann/{number}.csv"), index=False)
            own = ("-o", f"{scratch}/out", f"cache-dir={scratch}/cache")
            seconds.append(cost_of(started("diary", f"{scratch}/study", *own))[0])
    yield f"one file {seconds[0]:.1f} CPU s; {1000 * np.ptp(seconds) / count:.1f} ms more for each of {count}"


BENCHMARKS = {f"real-{measure.__name__}": measure for measure in (speed, measures, nights, week, minutes)}
