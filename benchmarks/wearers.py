"""What a new wearer gets, as the mean over three folds of people. Figures are percentages unless named."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import fedsense
from benchmarks.people import People, percent, table
from common.arrays import Array
from common.models.signal_features import signal_features
from common.models.triads import ATTITUDE, find_triads
from common.settings import Settings
from fedsense.model.suggest import points_of, representatives
from fedsense.model.teaching import taught

Figures = Iterator[dict[str, float]]


def _triads(people: People) -> Array:
    return find_triads(people.layout.channels, Settings())[:, :3]


def peers(people: People) -> Figures:
    """Central classifiers on the same windows. MiniRocket needs `pip install aeon`."""
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = people.x, people.y
    joined = np.hstack([x, np.linalg.norm(x[:, _triads(people)], axis=2)])
    features = np.concatenate([signal_features(block) for block in np.array_split(joined, 20)])
    for held in people.folds():
        trees = ExtraTreesClassifier(300, random_state=0).fit(features[~held], y[~held])
        yield {"extra trees": percent(trees.predict(features[held]) == y[held])}
        if find_spec("aeon"):
            from aeon.transformations.collection.convolution_based import MiniRocket

            ridge = RidgeClassifier(0.1 * (~held).sum())
            rocket = make_pipeline(MiniRocket(2520, random_state=0), StandardScaler(), ridge).fit(
                x[~held], y[~held]
            )
            yield {"MiniRocket": percent(rocket.predict(x[held]) == y[held])}


def _calibration_error(confidence: Array, is_right: Array) -> float:
    bands = np.minimum((10 * confidence).astype(int), 9)
    return 100 * float(np.abs(np.bincount(bands, confidence - is_right)).sum()) / len(bands)


def classifiers(people: People) -> Figures:
    """Accuracy, cost, confidence and `unknown`."""
    x, rng = people.x, np.random.default_rng(0)
    for strategy in ("fedrepa", "pooled"):
        for seed, held in enumerate(people.folds()):
            summary, model = people.run(~held, held, strategy=strategy, seed=seed, evaluate_every="auto")
            (labels, confidence), some = model.predict_with_confidence(x[held]), x[held][::8]
            known, noise = labels != "unknown", rng.normal(size=some.shape)
            strange = {
                "noise of size 1": noise,
                "noise of the data's size": x.mean(axis=(0, 2))[:, None]
                + x.std(axis=(0, 2))[:, None] * noise,
                "9.81 times the unit": some * 9.81,
                "the unit over 9.81": some / 9.81,
            }
            figures = {
                "accuracy": 100 * summary["final_accuracy"],
                "calibration error": _calibration_error(
                    confidence[known], (labels == people.names[held])[known]
                ),
                "ordinary windows unknown, per 1,000": 10 * percent(~known),
                "CPU s": summary["device_cpu_seconds"],
                "MB a device": (summary["bytes_up"] + summary["bytes_down"]) / len(summary["devices"]) / 1e6,
            } | {f"unknown for {name}": percent(model.predict_index(v) < 0) for name, v in strange.items()}
            yield {f"{strategy} {name}": value for name, value in figures.items()}


def adapting(people: People) -> Figures:
    """Points gained by each held-out person, with `pooled`."""
    x, y, names = people.x, people.y, people.names
    (labelled, later), (first_half, second_half) = people.first_seconds(10), people.first_seconds(1e6)
    for held in people.folds():
        model = people.run(~held, held, strategy="pooled")[1]
        without = people.run(~held & (y != 0), held, strategy="pooled")[1]
        is_right = np.zeros(len(y), bool)
        is_right[held] = model.predict(x[held]) == names[held]

        def gain(
            given: Array, scored: Array, labels: Array | None = None, is_right=is_right, model=model
        ) -> float:
            adapted = model.adapt(x[given], None if labels is None else np.where(labels, names, "")[given])
            return percent(adapted.predict(x[scored]) == names[scored]) - percent(is_right[scored])

        for number in np.unique(people.person[held]):
            own, some = people.person == number, y % 2 == 0
            alone = own & (y == np.unique(y[own])[number % len(np.unique(y[own]))])
            new = without.adapt(x[own & labelled], names[own & labelled]).predict(x[own & later & (y == 0)])
            yield {
                "no labels, the same windows": gain(own, own),
                "no labels, later windows": gain(own & first_half, own & second_half),
                "no labels, one activity": gain(alone, alone),
                "no labels, one activity, scored on all": gain(alone, own),
                "10 s of each activity": gain(own & labelled, own & later, labelled),
                "10 s of half the activities, on those": gain(
                    own & labelled & some, own & later & some, labelled
                ),
                "10 s of half the activities, on the rest": gain(
                    own & labelled & some, own & ~some, labelled
                ),
                "recall of an activity added with 10 s": percent(new == people.layout.classes[0]),
            }


def few_labels(people: People) -> Figures:
    """`pooled` with 10 s of each activity labelled on two devices."""
    for held in people.folds():
        is_given = people.first_seconds(10)[0] & np.isin(people.person, np.unique(people.person[~held])[:2])
        sparse = replace(people, y=np.where(is_given | held, people.y, -1))
        for name, train in (("those labels alone", is_given), ("with self-labelling", ~held)):
            yield {name: 100 * sparse.run(train, held, strategy="pooled")[0]["final_accuracy"]}


def orientation(people: People) -> Figures:
    """Each held-out person's device is turned at random. Angles of attitude are drawn anew."""
    x, rng = people.x.copy(), np.random.default_rng(0)
    angles = [at for at, name in enumerate(people.layout.channels) if ATTITUDE.search(name)]
    for number in np.unique(people.person):
        own, turn = np.flatnonzero(people.person == number), Rotation.random(random_state=rng).as_matrix()
        for triad in _triads(people):
            x[np.ix_(own, triad)] = turn @ x[np.ix_(own, triad)]
        x[np.ix_(own, angles)] += rng.uniform(-1.5, 1.5, (len(angles), 1))
    for held in people.folds():
        for choice in ("fixed", "any"):
            model = people.run(~held, held, strategy="pooled", orientation=choice)[1]
            for name, windows in (("as trained", people.x), ("turned", x)):
                yield {f"{choice}, {name}": percent(model.predict(windows[held]) == people.names[held])}


def clusters(people: People) -> Figures:
    """FedUHD by cluster names, three seeds a fold. A device has every activity, or a random half of them."""
    classes = len(people.layout.classes)
    variants = {"best": {}, "no directions": {"directions": 0}, "adaptive": {"num_clusters": "adaptive"}}
    for seed, held in enumerate(3 * people.folds()):
        rng = np.random.default_rng(seed)
        halves = np.stack([rng.permutation(classes) < (classes + 1) // 2 for _ in np.unique(people.person)])
        for fleet, train in (("every", ~held), ("half", ~held & halves[people.person, people.y])):
            for name, own in list(variants.items())[: 3 if fleet == "every" else 2]:
                summary = people.run(train, held, strategy="feduhd", seed=seed, **own)[0]
                yield {f"{name}, {fleet}": 100 * summary["named_accuracy"]}
                yield {"adaptive's clusters": summary["cluster_count"]} if name == "adaptive" else {}


def naming(people: People) -> Figures:
    """FedUHD without labels, and then three labelled windows a cluster, as `suggest` and `name` have it."""
    for seed, held in enumerate(people.folds()):
        unlabelled = replace(people, y=np.where(held, people.y, -1))
        model = unlabelled.run(~held, held, strategy="feduhd", seed=seed)[1]
        stored, x, names, rng = (
            model._stored,
            people.x[~held],
            people.names[~held],
            np.random.default_rng(seed),
        )
        ids, asked, voted = model.predict_index(x), [], [""] * (len(model.labels) + 1)
        for cluster in np.unique(ids[ids >= 0]):
            members, votes = np.flatnonzero(ids == cluster), Counter()
            for member, share in representatives(points_of(stored, x[members]), 3, rng):
                asked.append(members[member])
                votes[names[members[member]]] += share
            voted[cluster] = votes.most_common(1)[0][0]
        classifier = fedsense.Model(taught(stored, x[ids >= 0], x[asked], names[asked]))
        yield {
            "named clusters": percent(
                np.array(voted)[model.predict_index(people.x[held])] == people.names[held]
            ),
            "with the recordings": percent(classifier.predict(people.x[held]) == people.names[held]),
        }


def sites(people: People) -> Figures:
    """On the first fold: a device for each person, and three sites with secure sums."""
    held = people.folds()[0]
    steps = people.x.shape[2]
    rows = pd.DataFrame(
        people.x[~held].transpose(0, 2, 1).reshape(-1, len(people.layout.channels)),
        columns=people.layout.channels,
    )
    # A gap after each window keeps them apart.
    rows["time"] = (np.arange(len(rows)) + np.arange(len(rows)) // steps * 500) / people.layout.sample_rate
    rows["label"] = people.names[~held].repeat(steps)
    person = np.unique(people.person[~held], return_inverse=True)[1].repeat(steps)
    layouts = {
        "people": rows.assign(device=person),
        "sites": rows.assign(device=person % 3, participant=person),
    }
    for strategy, rounds in (("pooled", "auto"), ("feduhd", "auto"), ("fedrepa", 6)):
        for name, data in layouts.items():
            with tempfile.TemporaryDirectory() as folder:
                own = {
                    "window": steps,
                    "holdout_fraction": 0,
                    "output_dir": f"{folder}/run",
                    "cache_dir": folder,
                }
                fedsense.run(
                    data=data, strategy=strategy, num_rounds=rounds, secure_sum=name == "sites", **own
                )
                answers = fedsense.load_model(f"{folder}/run").predict(people.x[held])
            yield {f"{strategy}, {name}": percent(answers == people.names[held])}


def continuing(people: People) -> Figures:
    """FedREPA on the first fold, from a model that lacks half of its people and one activity."""
    held = people.folds()[0]
    first = replace(
        people, y=people.y - 1, layout=people.layout.model_copy(update={"classes": people.layout.classes[1:]})
    )
    earlier = first.run((people.person % 3 == 1) & (people.y > 0), held & (people.y > 0))[1]
    with tempfile.NamedTemporaryFile() as file:
        earlier.save(file.name)
        for name, own in (
            ("afresh, 21 rounds", {"num_rounds": 21}),
            ("continued, 7", {"num_rounds": 7, "init_model": file.name}),
        ):
            yield {name: 100 * people.run(~held, held, **own)[0]["final_accuracy"]}


BENCHMARKS = {
    f"wearers-{measure.__name__.replace('_', '-')}": partial(table, measure)
    for measure in (
        peers,
        classifiers,
        adapting,
        few_labels,
        orientation,
        clusters,
        naming,
        sites,
        continuing,
    )
}
