"""JSON as rows of text: Edge Impulse's, Sensor Logger's, Label Studio's, or plain records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from common.errors import FedsenseError
from common.limits import MAX_COLUMNS
from fedsense.recordings.loggers import SENSOR_LOGGER, fits
from fedsense.recordings.notes import EmptyTableError

LABEL_STUDIO = "# Label Studio"
LEFT_OUT = "# left out: "
Row = list[object]


def json_rows(text: str, name: str) -> list[Row]:
    """Return a table with its header. What the file states of itself is in comments above that."""
    try:
        is_lines = re.search(r"\.(jsonl|ndjson)", name, re.IGNORECASE) or re.match(r"\{.*\}\s*\n\{", text)
        lines = [line for line in text.split("\n") if line.strip()] if is_lines else [text]
        document = [json.loads(line) for line in lines] if is_lines else json.loads(text)
        rows = _table(document)
    except (ValueError, RecursionError) as error:
        kind = FedsenseError if re.match(r'\s*\[\s*\{|[^\[]*"payload"', text[:2000]) else EmptyTableError
        raise kind(f"{name} is damaged, or is not JSON: {error}.") from None
    except (AttributeError, KeyError, TypeError, ZeroDivisionError):  # it has some other shape
        rows = []
    if not rows:
        raise EmptyTableError(
            f"{name} holds no samples. To be read, it must be a list with a record for each."
        )
    return rows


def _table(document: Any) -> list[Row]:
    if isinstance(document, dict) and "values" in document.get("payload", ()):
        payload = document["payload"]
        sensors = payload["sensors"]
        return [
            [f"# sample rate: {1000 / payload['interval_ms']!r} Hz"],
            [each["name"] for each in sensors],
            [f"[{each.get('units', '')}]" for each in sensors],
            *(row if isinstance(row, list) else [row] for row in payload["values"]),
        ]
    if isinstance(document, dict):
        lists = {key: value for key, value in document.items() if isinstance(value, list) and len(value) > 1}
        if lists.keys() >= {"columns", "data"}:
            return [lists["columns"], *lists["data"]]
        if len(lists) == 1:
            (document,) = lists.values()
        elif len(set(map(len, lists.values()))) == 1:
            document = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        else:
            document = [document]
    if ranges := [row for task in document for row in label_studio_ranges(task)]:
        return [[LABEL_STUDIO], ["recording", "start", "end", "label"], *ranges]
    comments: list[Row] = []
    if any({"sensor", "seconds_elapsed"} <= each.keys() for each in document):
        sides = {each["sensor"] for each in document}
        sides = {name for name in sides if fits(SENSOR_LOGGER.side_files, f"{name}.csv")}
        facts = {k: v for each in document if each["sensor"] == "Metadata" for k, v in each.items()}
        comments = [[LEFT_OUT + " ".join(sorted(sides))], [f"# {SENSOR_LOGGER.name} {stated_facts(facts)}"]]
        document = [each for each in document if each["sensor"] not in sides]
    records = [dict(_flat(each)) for each in document]
    names = list(dict.fromkeys(key for record in records for key in record))
    if not records or len(names) > MAX_COLUMNS or (len(records) < 2 and "start" not in names):
        return []
    if comments:
        names.sort(key=lambda name: name not in ("time", "seconds_elapsed"))
    return [*comments, list(names), *([record.get(key) for key in names] for record in records)]


def stated_facts(metadata: dict[str, Any]) -> str:
    """Word what decides a recording's signs, as a logger's `inverted` looks for it."""
    facts = {str(key).strip().lower(): str(value).strip() for key, value in metadata.items()}
    return f"platform={facts.get('platform')} standardisation={facts.get('standardisation')}"


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, list):
            value = dict(zip("xyz", value, strict=True) if len(value) == 3 else enumerate(value))
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value


def label_studio_ranges(task: dict[str, Any]) -> list[Row]:
    """Return (recording, start, end, label) from a task of Label Studio, in its full or its short form."""
    if "annotations" in task:
        kept = (each for each in task["annotations"] if not each.get("was_cancelled"))
        values = [result.get("value", {}) for each in kept for result in each["result"]]
    else:
        values = [each for cell in task.values() if isinstance(cell, list) for each in cell]
    ranges = [
        [value["start"], value["end"], label]
        for value in values
        if isinstance(value, dict) and {"start", "end"} <= value.keys()
        for key, labels in value.items()
        if key.endswith("labels")
        for label in labels
    ]
    fields = task.get("data", task).values() if ranges else ()
    # An upload gets eight hexadecimal digits before its name.
    paths = (re.search(r"(?:^|[/=])(?:[0-9a-f]{8}-)?([^/=]+)\.[a-z]\w{1,6}$", str(each)) for each in fields)
    recording = next((path[1] for path in paths if path and "@" not in path[1]), "")
    return [[recording, *each] for each in ranges]
