"""From a filled-in file of suggestions to a model whose clusters have names."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.errors import FedsenseError
from common.names import fold
from common.store.model_file import StoredModel, Timing
from fedsense.model.suggest import fingerprint
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.contents import read_lines
from fedsense.recordings.label_book import LabelBook
from fedsense.recordings.table.dialect import SEPARATORS, split_line
from fedsense.spreadsheet import from_text
from feduhd_app.naming import name_by_vote

MAX_BYTES = 2**24


def _read_rows(path: Path, encoding: str) -> dict[int, dict[str, str]]:
    """Return the rows under the header by their row numbers, each as cells by column name."""
    lines = read_lines(RecordingFile(path, str(path), ""), encoding, MAX_BYTES)
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            names = [fold(cell) for cell in split_line(line, separator)]
            if {"cluster", "label"} <= set(names):
                rows = {
                    row: split_line(below, separator)
                    for row, below in enumerate(lines[number + 1 :], number + 2)
                }
                for row, cells in rows.items():
                    if any(cells[len(names) :]):
                        raise FedsenseError(
                            f"{path}, row {row}: {len(cells)} cells, but the header has {len(names)}."
                        )
                return {row: dict(zip(names, cells, strict=False)) for row, cells in rows.items()}
    raise FedsenseError(
        f"{path} has no header with the columns 'cluster' and 'label'. Start from `fedsense suggest`."
    )


def _whole_number(text: str) -> int | None:
    match = re.fullmatch(r"(?:cluster-)?([0-9]{1,9})(?:[.,]0{1,2})?", text, re.IGNORECASE)
    return int(match[1]) if match else None


class Ballot(NamedTuple):
    """A filled-in row. `window` is None in a file from before 0.3, or if its column was removed."""

    row: int
    label: int
    cluster: int
    weight: int
    device: str
    window: int | None


def read_ballots(stored: StoredModel, path: Path, encoding: str) -> tuple[list[str], list[Ballot]]:
    """Return the labels' names, and the rows that have one."""
    mark, count = fingerprint(stored), len(stored.names)
    book, ballots = LabelBook(known=dict.fromkeys(filter(None, stored.names))), []
    for row, cells in _read_rows(path, encoding).items():
        try:
            label = book.number(from_text(cells.get("label", "")))
            if label < 0:
                continue
            if fold(cells.get("model") or mark) != mark:
                raise FedsenseError("it was suggested for another model, whose clusters are not these.")
            cluster, weight = (
                _whole_number(cells.get("cluster", "")),
                _whole_number(cells.get("weight") or "1"),
            )
            if cluster is None or cluster >= count:
                raise FedsenseError(f"'{cells.get('cluster', '')}' is not a cluster from 0 to {count - 1}.")
            if not weight:
                raise FedsenseError(f"the weight '{cells['weight']}' is not a whole number above 0.")
        except FedsenseError as error:
            raise FedsenseError(f"{path}, row {row}: {error}") from None
        device, window = from_text(cells.get("device", "")), _whole_number(cells.get("window", ""))
        ballots.append(Ballot(row, label, cluster, weight, device, window))
    if not ballots:
        raise FedsenseError(f"{path} has no labels yet. Fill in its 'label' column.")
    return list(book.names), ballots


def name_clusters(stored: StoredModel, path: Path, encoding: str) -> StoredModel:
    """Return the model with each labelled cluster named by a weighted vote. The others keep their names."""
    labels, ballots = read_ballots(stored, path, encoding)
    votes = np.zeros((len(labels), len(stored.names)), np.int64)
    for ballot in ballots:
        votes[ballot.label, ballot.cluster] += ballot.weight
    voted = name_by_vote(votes, labels)
    names = tuple(new or old for new, old in zip(voted, stored.names, strict=True))
    return replace(stored, names=names, timing=Timing(bout_seconds=stored.timing.bout_seconds))
