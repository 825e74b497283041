"""How often a planted fault is named, and how often a sound device is."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.people import People, table
from common.arrays import Array
from common.models.triads import find_triads
from common.settings import Settings

MOST_PEOPLE, DEVICES_TRIED, THINNING = 12, 4, 2
Fault = Callable[[Array, Array], tuple[Array, Array]]


def _faults(people: People) -> dict[str, tuple[str, Fault]]:
    """Return each fault, and a word of the cause that it should be given."""
    triads, classes = find_triads(people.layout.channels, Settings()), len(people.layout.classes)
    gravity = triads[triads[0, 3], :3]
    gyro = next(
        t[:3] for t in triads if any(w in people.layout.channels[t[0]] for w in ("gyro", "rotation", "wx"))
    )

    def change(channels: Array, new: Callable[[Array], Array]) -> Fault:
        def fault(x: Array, y: Array) -> tuple[Array, Array]:
            x[:, channels] = new(x[:, channels])
            return x, y

        return fault

    def relabel(mapping: Array) -> Fault:
        return lambda x, y: (x, mapping[y])

    def turn(matrix: Array) -> Fault:
        return change(triads[:, :3], lambda x: matrix @ x)

    swapped, rng = np.arange(classes), np.random.default_rng(0)
    largest = np.argsort(-np.bincount(people.y), kind="stable")[:2]
    swapped[largest] = largest[::-1]
    return {
        "all channels stuck": ("stuck", change(np.arange(people.x.shape[1]), lambda x: x[:1, :, :1])),
        "one axis stuck": ("stuck", change(gravity[:1], lambda x: x[:1, :, :1])),
        "acceleration times 9.81": ("units", change(gravity, lambda x: 9.81 * x)),
        "degrees for radians": ("units", change(gyro, np.degrees)),
        "x and y swapped": ("axes", turn(np.eye(3)[[1, 0, 2]])),
        "upside down": ("axes", turn(np.diag([-1.0, -1, 1]))),
        "labels shifted by one": ("labels", relabel(np.roll(np.arange(classes), 1))),
        "labels at random": ("labels", lambda x, y: (x, rng.integers(classes, size=len(y)))),
        "two labels swapped": ("labels", relabel(swapped)),
    }


def _measure(people: People, *, secure_sum: bool) -> Iterator[dict[str, float]]:
    def suspects(variant: People, used: Array, **settings: object) -> dict[str, str]:
        quick = {
            "strategy": "kmeans",
            "num_rounds": 1,
            "num_clusters": 2,
            "secure_sum": secure_sum,
            **settings,
        }
        return variant.run(used, np.zeros_like(used), **quick)[0]["suspect_devices"]

    everyone, classes = np.ones(len(people.y), bool), len(people.layout.classes)
    yield {"false alarms, clean set": len(suspects(people, everyone))}
    for seed in range(5):
        rng = np.random.default_rng(seed)
        held = np.stack([rng.permutation(classes) < max(classes // 3, 2) for _ in np.unique(people.person)])
        yield {
            "false alarms a run, a third of the activities each": len(
                suspects(people, held[people.person, people.y])
            ),
            "false alarms a run, Dirichlet 0.1": len(
                suspects(people, everyone, partition="dirichlet", alpha=0.1, seed=seed)
            ),
        }
    used = (people.person < MOST_PEOPLE) & (np.arange(len(people.y)) % THINNING == 0)
    for name, (cause, fault) in _faults(people).items():
        for device in range(DEVICES_TRIED):
            x, y, own = people.x.copy(), people.y.copy(), people.person == device
            x[own], y[own] = fault(x[own], y[own])
            found = suspects(replace(people, x=x, y=y), used)
            is_named = str(device) in found
            yield {
                f"named, {name}": 100 * is_named,
                "named, all faults": 100 * is_named,
                "named with the right cause": 100 * (cause in found.get(str(device), "")),
                "others named beside it, in 100 runs": 100 * (len(found) - is_named),
            }


def planted_faults(*, secure_sum: bool = False) -> Iterator[str]:
    return table(partial(_measure, secure_sum=secure_sum))
