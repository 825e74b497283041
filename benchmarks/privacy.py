"""What secure sums and noise cost. Accuracy is the saved model's, on new people."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from flwr.app import Context, Error, Message

import fedsense
from benchmarks.people import People, percent, real_sets, table
from common.arrays import Array
from fedsense import client_app
from fedsense.engines import local
from fedsense.runtime.wire import StepConfig

Figures = Iterator[dict[str, float]]
SECURE = {"secure_sum": True}
DEVICE_WINDOWS = 24  # on a simulated device


def _accuracy(people: People, held: Array, seed: int, **settings: object) -> float:
    model = people.run(~held, held, seed=seed, **settings)[1]
    return percent(model.predict(people.x[held]) == people.names[held])


def secure(people: People) -> Figures:
    """FedUHD, which rounds at random, on six seeds. The others on the first fold."""
    for strategy, seeds, own in (("pooled", 1, {}), ("feduhd", 6, {}), ("fedrepa", 1, {"num_rounds": 6})):
        for seed in range(seeds):
            held = people.folds()[seed % 3]
            plain, masked = (
                _accuracy(people, held, seed, strategy=strategy, **own, **m) for m in ({}, SECURE)
            )
            yield {f"{strategy}, plain": plain, f"{strategy}, secure": masked}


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


def participants() -> Iterator[str]:
    """`pooled` on `watch`'s first fold, with `dp-unit=participant` and simulated people at five sites."""
    (people,) = real_sets("watch")
    held = people.folds()[0]
    yield f"without noise: {_accuracy(people, held, 0, strategy='pooled'):.1f}"
    for count in (100, 500):
        fleet = _as_fleet(people, held, count)
        windows = fleet.x[held.sum() :]
        steps = windows.shape[2]
        rows = pd.DataFrame(windows.transpose(0, 2, 1).reshape(-1, 6), columns=people.layout.channels)
        # A gap after each window keeps them apart.
        rows["time"] = (
            np.arange(len(rows)) + np.arange(len(rows)) // steps * 500
        ) / people.layout.sample_rate
        rows["label"] = fleet.names[held.sum() :].repeat(steps)
        rows["participant"] = fleet.person[held.sum() :].repeat(steps)
        rows["device"] = rows["participant"] % 5
        with tempfile.TemporaryDirectory() as folder:
            own = {"dp_unit": "participant", "dp_epsilon": 4, "num_rounds": 10, "holdout_fraction": 0}
            own |= {"output_dir": f"{folder}/run", "cache_dir": folder, "units": "g", **SECURE}
            own["classes"] = people.layout.classes
            fedsense.run(data=rows, strategy="pooled", **own)
            answers = fedsense.load_model(f"{folder}/run").predict(people.x[held])
        yield f"{count} participants: {percent(answers == people.names[held]):.1f} at epsilon 4"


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


def _failing(is_off: Callable[[int, StepConfig], bool]) -> AbstractContextManager[object]:
    """Make simulated devices fail the steps for which they are off."""

    def handle(message: Message, context: Context) -> Message:
        device = int(context.node_config["partition-id"])
        if "step-config" in message.content and is_off(device, StepConfig.read(message.content)):
            return Message(Error(0, "it is off"), reply_to=message)
        return client_app.app(message, context)

    return mock.patch.object(local, "app", handle)


def thousand() -> Iterator[str]:
    """`pooled` on 1,000 simulated devices, of which a tenth drop out for good after the scaling."""
    (people,) = real_sets("watch")
    held = people.folds()[0]
    fleet = _as_fleet(people, held, 1000)
    is_held = np.arange(len(fleet.y)) < held.sum()
    is_gone = np.random.default_rng(0).permutation(1000) < 100
    for own in ({}, SECURE):
        started = time.process_time()
        asked = []

        def is_off(device: int, step: StepConfig, asked=asked) -> bool:
            asked.append(device)
            return bool(is_gone[device] and step.server_round)

        with _failing(is_off):
            model = fleet.run(~is_held, is_held, strategy="pooled", join_timeout=0, **own)[1]
        used = model._stored.arrays["summary-counts"].sum() / (~is_held).sum()
        accuracy = percent(model.predict(people.x[held]) == people.names[held])
        yield (
            f"{'secure' if own else 'plain'}: about {used:.0%} of the windows were added, in "
            f"{len(asked) / 1000:.1f} requests to each device; {accuracy:.1f}% right; "
            f"{time.process_time() - started:.0f} CPU s for all"
        )


def five() -> Iterator[str]:
    """Five devices with half of the activities each. Each is off for a while in a tenth of the rounds."""
    (people,) = real_sets("watch")
    for strategy, key, seeds in (("feduhd", "named_accuracy", 20), ("fedrepa", "final_accuracy", 3)):
        found = []
        for seed, secure_sum in itertools.product(range(seeds), (False, True)):
            rng = np.random.default_rng(seed)
            has_class = np.stack([rng.permutation(7) < 4 for _ in range(10)])
            misses = set(map(tuple, np.argwhere(rng.random((5, 50)) < 0.1).tolist()))

            def is_off(device: int, step: StepConfig, misses=misses) -> bool:
                was_off = step.server_round > 0 and not step.is_last and (device, step.server_round) in misses
                misses.discard((device, step.server_round))
                return was_off

            train = (people.person < 5) & has_class[people.person, people.y]
            with _failing(is_off):
                own = {"strategy": strategy, "seed": seed} | (SECURE if secure_sum else {"min_clients": 1})
                found.append(100 * people.run(train, people.person >= 5, **own)[0][key])
        plain, secure = np.reshape(found, (-1, 2)).mean(axis=0)
        yield f"{strategy}: {plain:.1f} without those that are off, and {secure:.1f} by groups"


BENCHMARKS = {
    "privacy-secure": partial(table, secure),
    "privacy-window": partial(table, window),
    "privacy-participants": participants,
    "privacy-five": five,
    "privacy-cost": cost,
    "privacy-cpu": cpu,
    "privacy-thousand": thousand,
}
