"""A true account of new people's days, scored by time through `predict --merge`. Figures are percentages."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import fedsense
from benchmarks.days import Days, partly_labelled, real_days
from benchmarks.people import percent
from common.arrays import Array
from common.models.signal_features import signal_features
from fedsense.model.way_round import ROTATION, WAYS, signs_of

Figures = Iterator[dict[str, float]]
SEEDS, MOST_WEARERS = 2, 5


def trained(days: Days, rows: pd.DataFrame, strategy: str = "pooled", **settings: object) -> fedsense.Model:
    with tempfile.TemporaryDirectory() as folder:
        own = {
            "window": days.window,
            "holdout_fraction": 0,
            "output_dir": f"{folder}/run",
            "cache_dir": folder,
        }
        fedsense.run(data=rows, strategy=strategy, **own, **settings)
        return fedsense.load_model(f"{folder}/run")


def _recordings(rows: pd.DataFrame) -> list[pd.DataFrame]:
    return [own for _, own in rows.groupby(["device", "recording"], sort=False)]


def answers(model: fedsense.Model, rows: pd.DataFrame, **how: float) -> tuple[pd.Series, int]:
    """Return each row's answer, and the number of rows of `--merge` that begin on labelled time."""
    said, count = pd.Series("", rows.index, object), 0
    for own in _recordings(rows):
        times, is_labelled = own["time"].to_numpy(), own["label"].notna().to_numpy()
        labels = np.full(len(own), "", object)
        for start, end, label, _ in model.predict_recording(own.drop(columns="label"), merge=True, **how):
            first, last = np.searchsorted(times, (start, end))
            labels[first:last], count = label, count + is_labelled[first:last].any()
        said[own.index] = labels
    return said, count


def right(said: pd.Series, wanted: pd.Series | str, among: pd.Series) -> float:
    return 100 * float((said == wanted)[among & (said != "")].mean())


def _windows(days: Days, own: pd.DataFrame) -> tuple[Array, Array]:
    """Return a recording's windows, and the number of each one's middle row."""
    starts = np.arange(0, len(own) - days.window + 1, days.window // 2)
    signal = own[days.channels].to_numpy(np.float32)
    return signal[starts[:, None] + np.arange(days.window)].transpose(0, 2, 1), starts + days.window // 2


def forest(days: Days, train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """A central random forest with the Oxford tools' HMM: counted transitions, and out-of-bag emissions."""
    from sklearn.ensemble import RandomForestClassifier

    def described(own: pd.DataFrame) -> tuple[Array, Array]:
        windows, middles = _windows(days, own)
        joined = np.hstack([windows, np.linalg.norm(windows[:, :3], axis=1, keepdims=True)])
        return signal_features(joined), middles

    parts = [
        (*described(own), own["label"].to_numpy()) for own in _recordings(train) if len(own) >= days.window
    ]
    x, labels = np.vstack([part[0] for part in parts]), np.concatenate([own[at] for _, at, own in parts])
    x, (classes, y) = x[pd.notna(labels)], np.unique(labels[pd.notna(labels)], return_inverse=True)
    trees = RandomForestClassifier(
        200, class_weight="balanced_subsample", oob_score=True, random_state=0
    ).fit(x, y)
    counts = np.full((len(classes),) * 2, 0.1)
    np.add.at(counts, (y[:-1], y[1:]), 1)
    moves = np.log(counts / counts.sum(axis=1, keepdims=True))
    emissions = np.log(
        [trees.oob_decision_function_[y == each].mean(axis=0) + 1e-4 for each in range(len(classes))]
    )
    said = pd.Series("", test.index, object)
    for own in (own for own in _recordings(test) if len(own) >= days.window):
        features, middles = described(own)
        scores, back = np.zeros(len(classes)), []
        for guess in trees.predict(features):
            back.append((scores[:, None] + moves).argmax(axis=0))
            scores = (scores[:, None] + moves).max(axis=0) + emissions[:, guess]
        path = [scores.argmax()]
        for pointers in back[:0:-1]:
            path.append(pointers[path[-1]])
        said[own.index] = classes[path[::-1]][
            np.searchsorted((middles[1:] + middles[:-1]) / 2, np.arange(len(own)))
        ]
    return said


def taught(days: Days) -> Figures:
    """Every activity is taught."""
    train, test = days.sides()
    model, truth = trained(days, train), test["label"]
    bouts = (
        truth.notna() & ((truth != truth.shift()) | (test["recording"] != test["recording"].shift()))
    ).sum()
    for name, how in {
        "default": {},
        "windows": {"smooth": 1e-3},
        **{f"--smooth {s}": {"smooth": s} for s in (5, 10, 20)},
    }.items():
        said, rows = answers(model, test, **how)
        yield {name: right(said, truth, truth.notna()), f"{name}, rows for 10 bouts": 10 * rows / bouts}
    yield {"forest with an HMM": right(forest(days, train, test), truth, truth.notna())}


def clusters(days: Days) -> Figures:
    """FedUHD by its clusters' names."""
    train, test = days.sides()
    model = trained(days, train, "feduhd")
    for name, how in {"default": {}, "windows": {"smooth": 1e-3}}.items():
        yield {name: right(answers(model, test, **how)[0], test["label"], test["label"].notna())}


def untaught(days: Days) -> Figures:
    """Half of the activities are taught. Training sees nothing else, or all of it without labels."""
    train, test = days.sides()
    for names in map(days.taught, range(SEEDS)):
        is_taught, is_other = test["label"].isin(names), test["label"].notna() & ~test["label"].isin(names)
        for how, rows in (
            ("alone", train[train["label"].isin(names)]),
            ("a third labelled", partly_labelled(train, names)),
        ):
            said = answers(trained(days, rows), test)[0]
            yield {
                f"{how}, taught time right": right(said, test["label"], is_taught),
                f"{how}, other time unknown": right(said, "unknown", is_other),
            }


def on_a_table(days: Days, like: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """Return rows that follow a recording, with its first row's values and 4 mg of noise."""
    rest, count = like[days.channels].iloc[0].to_numpy(), int(seconds * days.rate)
    size = max(np.linalg.norm(rest[at : at + 3]) for at in range(0, len(rest), 3))
    values = rest + np.random.default_rng(0).normal(0, 0.004 * (9.81 if size > 6 else 1), (count, len(rest)))
    times = like["time"].iloc[-1] + np.arange(1, count + 1) / days.rate
    names = like[["device", "recording"]].iloc[0].to_dict()
    return pd.DataFrame(values, columns=days.channels).assign(**names, time=times, label=None)[like.columns]


def not_worn(days: Days) -> Figures:
    """An hour on a table after one person's day, and every person's real activities."""
    train, test = days.sides()
    model, day = trained(days, train), _recordings(test)[0]
    rows = pd.concat([day, on_a_table(days, day, 3600)], ignore_index=True)
    yield {"on a table": right(answers(model, rows)[0], "not-worn", pd.Series(rows.index >= len(day)))}
    yield {"worn": right(answers(model, test)[0], "not-worn", test["label"].notna())}


def way_round(days: Days) -> Figures:
    """Points of taught time lost, against recordings as they were worn, with no turning back."""
    train, test = days.sides()
    test = test[test["device"].isin(test["device"].unique()[:MOST_WEARERS])]
    names = days.taught(0)
    mostly_other = test[~test["label"].isin(names) | (test["time"] % 90 < 30)]
    cases = {
        "all taught": (train, test),
        "mostly untaught": (train[train["label"].isin(names)], mostly_other),
    }
    for case, (taught_rows, rows) in cases.items():
        model = trained(days, taught_rows)
        arrays = {name: array for name, array in model._stored.arrays.items() if "posture" not in name}
        plain = _taught_accuracy(fedsense.Model(replace(model._stored, arrays=arrays)), rows)
        for way in range(len(WAYS)):
            turned = rows.assign(**(rows[days.channels] * signs_of(way, model._stored)))
            yield {f"{case}, {'turned' if way else 'as worn'}": plain - _taught_accuracy(model, turned)}


def _taught_accuracy(model: fedsense.Model, rows: pd.DataFrame) -> float:
    return 100 * fedsense.evaluate(model, rows)["taught_accuracy"]


def strange(days: Days) -> Figures:
    """The share of windows that are `unknown`."""
    train, test = days.sides()
    own = max(_recordings(test), key=len)
    windows = _windows(days, own)[0]
    noise = np.random.default_rng(0).normal(size=windows.shape)
    kinds = {
        "real windows": windows,
        "noise": noise,
        "noise of the data's size": windows.mean(axis=2, keepdims=True)
        + np.c_[windows.std(axis=(0, 2))] * noise,
        "zeros": 0 * windows,
        "a dead gyroscope": windows * np.c_[[not ROTATION.search(name) for name in days.channels]],
        "9.81 times the unit": 9.81 * windows,
        "the unit over 9.81": windows / 9.81,
        "on a table": _windows(days, on_a_table(days, own, 600))[0],
    }
    for name, how in {
        "plain": {},
        "epsilon 4": {"dp_epsilon": 4, "dp_unit": "window", "classes": days.classes},
    }.items():
        model = trained(days, train, **how)
        yield {f"{name}, {kind}": percent(model.predict_index(each) < 0) for kind, each in kinds.items()}


def _on_taught_time(model: fedsense.Model, rows: pd.DataFrame) -> float:
    return right(answers(model, rows)[0], rows["label"], rows["label"].isin(model.labels))


def adapting(days: Days) -> Figures:
    """Points of taught time that each new person gains from `adapt` without labels, by the kind of day."""
    train, test = days.sides()
    names = days.taught(0)
    whole, half = trained(days, train), trained(days, train[train["label"].isin(names)])
    for number, (_, own) in enumerate(test.groupby("device")):
        parts = [(*_windows(days, part), part["label"].to_numpy()) for part in _recordings(own)]
        windows = np.concatenate([part[0] for part in parts])
        truth = np.concatenate([labels[middles] for _, middles, labels in parts])
        is_other = ~pd.Series(truth).isin(names).to_numpy()
        most = windows[truth == (present := pd.unique(truth[pd.notna(truth)]))[number % len(present)]]
        table = _windows(days, on_a_table(days, own, 4000))[0]
        kinds = {
            "all taught": (whole, windows),
            "mostly untaught": (half, np.concatenate([windows, *[windows[is_other]] * 2])),
            "mostly one activity": (
                whole,
                np.concatenate([windows, *[most] * (4 * len(windows) // len(most))]),
            ),
            "mostly on a table": (whole, np.concatenate([windows, table])),
            "half an hour on a table": (whole, np.concatenate([windows, table[: len(table) // 2]])),
        }
        before = {model: _on_taught_time(model, own) for model in (whole, half)}
        for name, (model, given) in kinds.items():
            yield {name: _on_taught_time(model.adapt(given), own) - before[model]}


def table(measure: Callable[[Days], Figures]) -> Iterator[str]:
    """Yield each figure's mean over the sets, and on each."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for days in real_days():
        with warnings.catch_warnings(action="ignore"):
            for figures in measure(days):
                for name, value in figures.items():
                    found[name][days.name].append(value)
    for name, by_set in found.items():
        means = {set_name: np.nanmean(values) for set_name, values in by_set.items()}
        each = ", ".join(f"{set_name} {mean:.1f}" for set_name, mean in means.items())
        yield f"{name}: {np.mean([*means.values()]):.1f} ({each})"


BENCHMARKS = {
    f"days-{measure.__name__.replace('_', '-')}": partial(table, measure)
    for measure in (taught, clusters, untaught, not_worn, way_round, strange, adapting)
}
