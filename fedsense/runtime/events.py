"""What a run tells its user as it goes. Events are JSON values, so they can cross a log stream."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from common.names import grouped, listing, natural_key

# {"event": "start" | "round" | "note" | "waiting" | "finished" | "failed", ...}
Event = dict[str, Any]
Listener = Callable[[Event], None]


def note(listener: Listener, text: str) -> None:
    """Tell the user something that does not stop the run."""
    listener({"event": "note", "text": text})


def waiting_for(listener: Listener, devices: Iterable[str], what: str, seconds: float) -> None:
    """Say who holds the run up. Unlike a note, this is not kept."""
    names = sorted(set(devices), key=natural_key)
    duration = f"{seconds:g} s" if seconds < 3600 else f"{seconds / 3600:.3g} h"
    listener({"event": "waiting", "text": f"Waiting up to {duration} for {listing(names)} {what}."})


def explain(reasons: Mapping[str, str]) -> str:
    """Word why devices were left out, giving each reason once."""
    by_reason: dict[str, list[str]] = {}
    for device, reason in reasons.items():
        by_reason.setdefault(reason, []).append(device)
    sentences = grouped(
        (listing(devices), f"{listing(devices)}: {reason.rstrip('.')}.")
        for reason, devices in by_reason.items()
    )
    return " ".join(sentences[:8]) + (f" And {len(sentences) - 8} more." if len(sentences) > 8 else "")


# Under this key `fedsense run` gives the SuperLink's name. It then reads the marked lines of the log.
LAUNCHER_KEY = "launcher-events"
EVENT_MARK = "fedsense-event "
