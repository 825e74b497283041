"""What secure sums and noise cost. Accuracy is the saved model's, on new people."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.people import People, percent, real_sets, table
from common.arrays import Array
from common.errors import FedsenseError
from fedsense.aggregation.aggregator import Sum
from fedsense.aggregation.private import neighbours
from fedsense.aggregation.private.masking import Masker
from fedsense.methods.scaling import Scaling
from fedsense.runtime import rounds

Figures = Iterator[dict[str, float]]
SECURE = {"secure_sum": True}
DEVICE_WINDOWS = 24  # on a simulated device


def _accuracy(people: People, held: Array, seed: int, **settings: object) -> float:
    model = people.run(~held, held, seed=seed, **settings)[1]
    return percent(model.predict(people.x[held]) == people.names[held])


def secure(people: People) -> Figures:
    """On the first fold."""
    for strategy, own in (("pooled", {}), ("feduhd", {}), ("fedrepa", {"num_rounds": 6})):
        plain, masked = (
            _accuracy(people, people.folds()[0], 0, strategy=strategy, **own, **m) for m in ({}, SECURE)
        )
        yield {f"{strategy}, plain": plain, f"{strategy}, hundredths of a point lost": 100 * (plain - masked)}


def window(people: People) -> Figures:
    """With secure sums."""
    for seed, held in enumerate(people.folds()):
        for strategy, epsilon in (("pooled", 1), ("pooled", 4), ("feduhd", 4)):
            noise = {"dp_unit": "window", "dp_epsilon": epsilon, **SECURE}
            yield {
                f"{strategy}, epsilon {epsilon}": _accuracy(people, held, seed, strategy=strategy, **noise)
            }


def _as_fleet(people: People, held: Array, devices: int) -> People:
    """Make many devices of few people: each has a random sample of one person's windows."""
    rng, persons = np.random.default_rng(0), np.unique(people.person[~held])
    chosen, owners = [np.flatnonzero(held)], [np.zeros(held.sum(), int)]
    for device in range(devices):
        own = np.flatnonzero(people.person == persons[device % len(persons)])
        chosen.append(np.sort(rng.choice(own, DEVICE_WINDOWS, replace=False)))
        owners.append(np.full(DEVICE_WINDOWS, device))
    index = np.concatenate(chosen)
    return replace(people, x=people.x[index], y=people.y[index], person=np.concatenate(owners))


def device() -> Iterator[str]:
    """`pooled` on `watch`'s first fold. Masks cannot change a sum, so two neighbours do here."""
    (people,) = real_sets("watch")
    held = people.folds()[0]
    yield f"without noise: {_accuracy(people, held, 0, strategy='pooled'):.1f}"
    for devices in (30, 100):
        fleet = _as_fleet(people, held, devices)
        is_held = np.arange(len(fleet.y)) < held.sum()
        with mock.patch.object(neighbours, "degree_and_threshold", lambda _: (2, 2)):
            own = {"strategy": "pooled", "dp_unit": "device", "num_rounds": 10, **SECURE}
            found = [_accuracy(fleet, is_held, 0, dp_epsilon=e, **own) for e in (4, 8)]
        yield f"{devices} devices: {found[0]:.1f} at epsilon 4, {found[1]:.1f} at 8"


def cost() -> Iterator[str]:
    """20 devices of UCI HAR, with every default."""
    (people,) = real_sets("uci-har")
    held = people.folds()[0]
    for strategy in ("fedrepa", "feduhd", "pooled"):
        plain, masked = (
            people.run(~held, held, strategy=strategy, evaluate_every="auto", **m)[0] for m in ({}, SECURE)
        )
        ratios = {
            name: masked[key] / plain[key]
            for name, key in (
                ("upload", "bytes_up"),
                ("download", "bytes_down"),
                ("device CPU", "device_cpu_seconds"),
            )
        }
        yield f"{strategy}: " + ", ".join(f"{ratio:.2f} times the {name}" for name, ratio in ratios.items())


def cpu() -> Iterator[str]:
    """What secure sums add to a `pooled` run on `watch`, for all devices and the server together."""
    (people,) = real_sets("watch")
    held = people.folds()[0]
    for devices in (10, 100):
        fleet, seconds = _as_fleet(people, held, devices), []
        is_held = np.arange(len(fleet.y)) < held.sum()
        for own in ({}, SECURE):
            started = time.process_time()
            fleet.run(~is_held, is_held, strategy="pooled", **own)
            seconds.append(time.process_time() - started)
        yield f"{devices} devices: {seconds[0]:.1f} CPU s plain, {seconds[1]:.1f} secure"


def thousand() -> Iterator[str]:
    """The first step of 1,000 simulated devices, a third of which drop before they upload."""
    (people,) = real_sets("watch")
    fleet, started = _as_fleet(people, np.zeros(len(people.y), bool), 1000), time.process_time()

    def drop_a_third(self: Masker, *arguments: object, mask=Masker.mask, adds: bool) -> str:
        if int(self._name) < 333:
            raise FedsenseError("it has dropped.")
        return mask(self, *arguments, adds=adds)

    with (
        mock.patch.object(Masker, "mask", drop_a_third),
        # A simulation's scaling step waits for every device, and a fleet's does not.
        mock.patch.object(rounds, "Sum", lambda *arguments: Sum(*arguments[:-1], 1)),
        mock.patch.object(Scaling, "update", side_effect=KeyboardInterrupt) as update,  # one step is enough
        suppress(KeyboardInterrupt),
    ):
        fleet.run(fleet.y >= 0, fleet.y < 0, strategy="pooled", **SECURE)
    total, expected = (
        update.call_args[0][1],
        fleet.x[fleet.person >= 333].mean(axis=2, dtype=float).sum(axis=0),
    )
    degree, threshold = neighbours.degree_and_threshold(1000)
    yield (
        f"{degree} neighbours, threshold {threshold}; {total.devices} heard, and the sum is right: "
        f"{np.allclose(total.arrays['sums'], expected, rtol=1e-9)}; {time.process_time() - started:.0f} CPU "
        "s for all"
    )


BENCHMARKS = {
    "privacy-secure": partial(table, secure),
    "privacy-window": partial(table, window),
    "privacy-device": device,
    "privacy-cost": cost,
    "privacy-cpu": cpu,
    "privacy-thousand": thousand,
}
