"""From an answer for each window to ranges of time, and smoothing. Each works on a stream."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """A prediction in microseconds, over `windows` windows.

    Those of one `segment` have no gap between them.
    """

    start: float
    end: float
    label: str
    confidence: float
    segment: int = 0
    windows: int = 1
    strange: float = 0.0  # the share of them that are unlike the training data
    own_answer: tuple[str, float] = ("", 0.0)  # of a single window: its label and confidence by itself


def smoothed(spans: Iterable[Span], length: float) -> Iterator[Span]:
    """Give each span the label with the most confidence within half of `length`, on its side of any gap.

    A span is yielded once that much has followed it. Its confidence is that label's mean over those spans.
    """
    near, waiting, last = deque[Span](), deque[Span](), None
    votes: Counter[str] = Counter()

    def vote(span: Span, sign: int) -> None:
        # In whole millionths, so that taking a vote back is exact. `unknown` may have no confidence at all.
        votes[span.label] += sign * (round(1e6 * span.confidence) + 1)

    def decide() -> Span:
        nonlocal last
        span = waiting.popleft()
        while near[0].start < span.start - length / 2:
            vote(near.popleft(), -1)
        last = max(votes, key=lambda label: (votes[label], label == last))
        return span._replace(label=last, confidence=min(votes[last] / len(near) / 1e6, 1))

    for span in spans:
        while waiting and (span.segment != waiting[0].segment or span.start > waiting[0].start + length / 2):
            yield decide()
        if near and near[-1].segment != span.segment:
            near.clear()
            votes.clear()
        near.append(span)
        waiting.append(span)
        vote(span, 1)
    while waiting:
        yield decide()


def merged(spans: Iterable[Span], *, join: bool = True) -> Iterator[Span]:
    """Join following spans of one label, averaging their confidence; or without `join`, only make them meet.

    Unlike ones meet halfway, through their overlap or across the time that a long stride skips.
    """
    current: Span | None = None
    for span in spans:
        follows = current is not None and current.segment == span.segment
        if join and current and follows and span.label == current.label:
            count = current.windows + 1
            confidence = current.confidence + (span.confidence - current.confidence) / count
            strange = current.strange + (span.strange - current.strange) / count
            current = current._replace(end=span.end, confidence=confidence, windows=count, strange=strange)
            continue
        if current:
            boundary = (span.start + current.end) / 2
            yield current._replace(end=boundary) if follows else current
            span = span._replace(start=boundary) if follows else span
        current = span
    if current:
        yield current
