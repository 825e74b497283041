"""What a real fleet's server knows of its devices before a run."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from common.errors import FedsenseError
from common.names import listing, natural_key
from fedsense.store.server_state import ServerState


@dataclass(frozen=True)
class Enrolled:
    """`names` are by public key. Devices may be `removed` while a run is on.

    `superlink` is the fleet's name in the user's commands.
    """

    names: Mapping[bytes, str] = field(default_factory=dict)
    signed_roster: bytes = b""
    is_real: bool = False
    removed: Callable[[], Collection[str]] = list
    state: ServerState | None = None
    superlink: str = ""


def require_none_removed(held: Iterable[str]) -> None:
    """Stop a run that holds data of some withdrawn devices."""
    names = listing(sorted(held, key=natural_key))
    if names:
        raise FedsenseError(
            f"This run holds data of {names}, which has been removed from the fleet. Start a new run."
        )
