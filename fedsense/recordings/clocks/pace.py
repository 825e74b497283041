"""How fast a sensor samples, judged from its first stamps."""

from dataclasses import dataclass

import numpy as np

from common.arrays import Array

COMMON_RATES = (
    10, 12.5, 20, 25, 30, 32, 40, 50, 52, 60, 64, 80, 100, 104, 120, 125, 128, 200, 250, 256, 400, 500, 1000,
)  # fmt: skip
RATE_TOLERANCE = 0.03
# These lie near common rates, so only a steady clock that is very close is taken to mean them.
FRACTIONAL_RATES = (15.625, 25.6, 31.25, 51.2, 62.5, 102.4, 204.8, 409.6)
FRACTIONAL_TOLERANCE = 0.002
LONG_STEP = 20  # times the median; such a step is a pause and says nothing of the rate

# A row that follows the last within this share of a step, and this many microseconds, arrived with it.
CROWDED_SHARE, CROWDED_STEP = 1 / 3, 5000
BURSTY_SHARE = 0.4  # of the rows; packets of two give a half, and a phone's jitter up to a quarter
NOISY_SHARE = 0.01  # of the steps, that go a little back
# Longer or rarer bursts are a fast sensor that sleeps in between, unless their rows share a stamp.
MAX_BURST_ROWS, MAX_BURST_PERIOD, MAX_PACKET_PERIOD = 256, 2.5e6, 10e6


@dataclass(frozen=True)
class ClockPace:
    """`step` is the microseconds between samples. `burst` is the usual rows of a burst, or 0 without any."""

    step: float
    rate: float  # that the sensor was probably set to
    burst: float = 0
    is_lossy: bool = False  # its stamps lie on a grid, with many places empty
    is_noisy: bool = False  # its stamps scatter by more than a step


def typical_step(times: Array) -> float | None:
    """Return the mean microseconds between rows, pauses left out; None if the times do not advance."""
    steps = np.diff(times)
    if not (steps > 0).any():
        return None
    return float(steps[(steps >= 0) & (steps <= LONG_STEP * np.median(steps[steps > 0]))].mean())


def crowded_below(step: float) -> float:
    """Return the microseconds under which two stamps are those of one burst."""
    return min(CROWDED_SHARE * step, CROWDED_STEP)


def pace_of(times: Array, values: Array | None = None, *, may_burst: bool = True) -> ClockPace | None:
    """Return the pace of stamps in microseconds, or None if they do not advance."""
    steps = np.diff(times)
    if may_burst and (pace := _bursty_pace(steps, values)):
        return pace
    if not (steps > 0).any():
        return None
    if grid := _grid_step(steps):
        return ClockPace(grid, nominal_rate(grid, is_steady=True), is_lossy=True)
    middle = np.median(steps[steps > 0])
    last_long = np.maximum.accumulate(np.where(steps >= crowded_below(middle), np.arange(len(steps)), 0))
    is_stall = steps[last_long] > LONG_STEP * middle  # a pause, or a row that catches up after one
    step = float(steps[~is_stall & (steps >= 0)].mean())
    if (steps < 0).any():  # most steps back come with a long step, which alone would make the mean too long
        is_usual = abs(steps - middle) <= middle / 4
        is_kept = is_usual if is_usual.mean() >= 0.8 else abs(steps - middle) <= 4 * middle
        step = max(float(steps[is_kept].mean()), float(middle) / 2)
    small_backs = np.count_nonzero((steps < 0) & (steps > -3 * step))
    if small_backs >= max(NOISY_SHARE * len(steps), 3):
        return ClockPace(step, nominal_rate(step, is_steady=True), 1, is_noisy=True)
    is_steady = (abs(steps - step) <= step / 4).mean() >= 0.9
    return ClockPace(step, nominal_rate(step, is_steady=bool(is_steady)))


def _grid_step(steps: Array) -> float | None:
    """Return the step of which all are multiples, if rows were lost at random."""
    steps = steps[steps > 0]
    if len(steps) < 32 or steps.max() < 1.5 * steps.min():
        return None
    base = np.median(steps[steps < 1.5 * np.quantile(steps, 0.25)])
    steps = steps[steps <= LONG_STEP * base]
    places = np.rint(steps / base)
    if (abs(steps / base - places) <= 0.25).mean() < 0.9 or places.min() < 1 or places.mean() < 1.025:
        return None
    # A coarse clock also gives single and double steps, but its stamps never stray far from an even pace.
    return float(steps.sum() / places.sum()) if np.ptp((places - places.mean()).cumsum()) > 4 else None


def nominal_rate(step: float, *, is_steady: bool = False) -> float:
    """Return the rate that a sensor with this many microseconds between rows was probably set to."""
    rate = 1e6 / step
    for rates, tolerance in (
        (FRACTIONAL_RATES, FRACTIONAL_TOLERANCE * is_steady),
        (COMMON_RATES, RATE_TOLERANCE),
    ):
        nearest = min(rates, key=lambda known: abs(known - rate))
        if tolerance and abs(nearest / rate - 1) <= tolerance:
            return float(nearest)
    return float(f"{rate:.3g}")


def _bursty_pace(steps: Array, values: Array | None) -> ClockPace | None:
    if not len(steps):
        return None
    shares_stamps = (steps == 0).mean() >= BURSTY_SHARE
    is_near = (steps >= 0) & (steps <= (MAX_PACKET_PERIOD if shares_stamps else MAX_BURST_PERIOD))
    if not (steps[is_near] > 0).any():
        return None
    mean = steps[is_near].mean()
    is_crowded = (steps < crowded_below(mean)) & (steps > -mean)
    ends = np.flatnonzero(~is_crowded)
    if is_crowded.mean() < BURSTY_SHARE or len(ends) < (2 if shares_stamps else 4):
        return None
    # From the last row of each burst to that of the next, so that a first, partial one does no harm.
    sizes, spans = np.diff(ends), np.diff(np.append(0, steps.cumsum())[ends])
    if is_near[ends].mean() < 0.5 or not (shares_stamps or _looks_unbroken(is_crowded, sizes, values)):
        return None
    is_kept = spans > 0
    if not is_kept.any():
        return None
    sizes, spans = sizes[is_kept], spans[is_kept]
    each, size = spans / sizes, np.median(sizes)
    usual = np.quantile(each, 0.25, method="lower")
    if ((sizes == size) & (each < 1.03 * usual)).mean() >= 0.4 and (sizes == size).mean() >= 0.8:
        is_kept = abs(each / usual - 1) < 0.25  # regular packets, so the longer spans hold a loss
    else:
        is_kept = spans - sizes * np.median(each) <= max(5e5, 2 * np.median(spans))
    step = _slope(sizes, spans, is_kept)
    if np.median(steps[is_crowded]) >= crowded_below(step):  # a fast sensor and a few pauses
        return None
    return ClockPace(step, nominal_rate(step, is_steady=True), float(size))


def _slope(sizes: Array, spans: Array, is_kept: Array) -> float:
    """Fit microseconds to rows, with an offset for each unbroken run, so that jitter averages out."""
    run = np.append(0, (~is_kept).cumsum())
    centred = [
        total - (np.bincount(run, total) / np.bincount(run))[run]
        for total in (np.append(0.0, steps.cumsum()) for steps in (sizes, spans))
    ]
    return float(centred[0] @ centred[1] / (centred[0] @ centred[0]))


def _looks_unbroken(is_crowded: Array, sizes: Array, values: Array | None) -> bool:
    """Tell bursts of arrivals from bursts of sampling, across whose pauses the signal jumps."""
    if np.count_nonzero(is_crowded) > MAX_BURST_ROWS * np.count_nonzero(sizes > 1):
        return False
    if values is None:
        return True
    changes = np.nan_to_num(abs(np.diff(values, axis=0))).sum(axis=1)
    return bool(changes[~is_crowded].mean() <= 4 * changes[is_crowded].mean())
