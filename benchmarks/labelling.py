"""The loop of `fedsense review`, with labels from the truth. Figures are percentages of new people's time."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

import fedsense
from benchmarks.days import Days, partly_labelled
from benchmarks.diaries import Figures, table
from fedsense.model.reading import open_study
from fedsense.recordings.labels.labelling import NONE_OF_THESE
from fedsense.review.marks import FILE_NAME, Marks
from fedsense.review.offers import MOST_CANDIDATES, Offer, candidates_in, offers_among

SEEDS = int(os.environ.get("FEDSENSE_SEEDS", 5))


class Loop:
    """A study in a folder, beside a copy that has all its labels."""

    def __init__(self, days: Days, folder: Path) -> None:
        self.days = days
        self.folder = folder
        self.train, test = days.sides()
        self.write("truth", self.train)
        self.write("test", test)

    def write(self, name: str, rows: pd.DataFrame) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        for number, ((device, _), own) in enumerate(rows.groupby(["device", "recording"], sort=False)):
            (self.folder / name / f"p{device}").mkdir(parents=True, exist_ok=True)
            own = own.drop(columns=["device", "recording"]).astype({"label": "string"})
            own.to_parquet(self.folder / name / f"p{device}/{number}.parquet")

    def trained(self, name: str = "study", **settings: object) -> fedsense.Model:
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        own = {"window": self.days.window, "holdout_fraction": 0, "workers": 1, "file_pattern": "{device}/**"}
        own |= {"data_dir": self.folder / name, "output_dir": self.folder / "run", "cache_dir": self.folder}
        fedsense.run(**{"strategy": "pooled", **own, **settings})
        return fedsense.load_model(self.folder / "run")

    def score(self, model: fedsense.Model) -> dict[str, float]:
        return fedsense.evaluate(model, self.folder / "test")

    def offers(self, model: fedsense.Model, seed: int) -> tuple[Iterator[Offer], Iterator[Offer]]:
        """Return those of the page, and random ones."""
        study = open_study(model._stored, self.folder / "study", {"cache-dir": self.folder})
        most = MOST_CANDIDATES // len(study.people)
        signals = study.signals(needs_labels=True)
        found = [each for person, own in signals for each in candidates_in(person, own, model._stored, most)]
        shuffled = (found[at] for at in np.random.default_rng(seed).permutation(len(found)))
        return (
            offers_among(found, has_clusters=not model._stored.is_classifier, seed=seed),
            (Offer(*each[:3], None) for each in shuffled if not each.is_labelled),
        )

    def labelled(
        self, model: fedsense.Model, offers: Iterable[Offer], name: Callable[[str], str] = str
    ) -> None:
        for path in self.folder.rglob(FILE_NAME):
            path.unlink()
        studies = [
            open_study(model._stored, self.folder / each, {"cache-dir": self.folder})
            for each in ("study", "truth")
        ]
        signals, truths = (dict(study.signals(needs_labels=True)) for study in studies)
        for person, first, end, _ in offers:
            index, is_within = truths[person].index.split(np.array([[first, end]]))
            for at in np.flatnonzero(is_within & (index.labels >= 0)):
                rows = [(index.first_rows[at], index.first_rows[at] + index.lengths[at])]
                cells = {"label": name(index.classes[index.labels[at]]), "chosen": "model"}
                for change in Marks(signals[person], studies[0].settings).changes(rows, cells):
                    change.apply()


@contextmanager
def _loop(days: Days) -> Iterator[Loop]:
    with tempfile.TemporaryDirectory() as folder:
        yield Loop(days, Path(folder))


def two_people(days: Days) -> Figures:
    """Two people have labels, and then 60 stretches of the others get some."""
    with _loop(days) as loop:
        rows = loop.train
        for seed in range(SEEDS):
            two = np.random.default_rng(seed).permutation(rows["device"].unique())[:2]
            loop.write("study", rows.assign(label=rows["label"].where(rows["device"].isin(two))))
            model = loop.trained()
            yield {"before": 100 * loop.score(model)["accuracy"]}
            for name, offers in zip(("offered", "random"), loop.offers(model, seed), strict=True):
                loop.labelled(model, islice(offers, 60))
                yield {name: 100 * loop.score(loop.trained())["accuracy"]}


def half_taught(days: Days) -> Figures:
    """Half of the activities have some labels, and 120 stretches get one of those or "none of these"."""
    with _loop(days) as loop:
        for seed in range(SEEDS):
            names = days.taught(seed)
            loop.write("study", partly_labelled(loop.train, names))
            before = loop.trained()
            offers = islice(loop.offers(before, seed)[0], 120)
            loop.labelled(before, offers, lambda name, names=names: name if name in names else NONE_OF_THESE)
            for name, model in (("before", before), ("after", loop.trained())):
                score = loop.score(model)
                yield {f"{name}, taught time right": 100 * score["taught_accuracy"]}
                yield {f"{name}, other time unknown": 100 * score["other_unknown_share"]}


def from_clusters(days: Days) -> Figures:
    """FedUHD without labels offers 100 stretches, from which `pooled` learns."""
    with _loop(days) as loop:
        yield {"pooled with all labels": 100 * loop.score(loop.trained("truth"))["accuracy"]}
        for seed in range(SEEDS):
            loop.write("study", loop.train.assign(label=None))
            model = loop.trained(strategy="feduhd", seed=seed)
            loop.labelled(model, islice(loop.offers(model, seed)[0], 100))
            yield {"after 100 stretches": 100 * loop.score(loop.trained())["accuracy"]}


BENCHMARKS = {
    f"review-{measure.__name__.replace('_', '-')}": partial(table, measure)
    for measure in (two_people, half_taught, from_clusters)
}
