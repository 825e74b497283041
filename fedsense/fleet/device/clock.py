"""Naming a wrong clock. Flower refuses such a device, which then exits without a word."""

import logging
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from cryptography import x509

from fedsense.fleet.plan import installed_transport
from fedsense.flower_private import on_refused_timestamp

MOST_AHEAD, MOST_BEHIND = 5, 305
logger = logging.getLogger("flwr")


def _say(finding: str) -> None:
    logger.error(
        "The clock of this device, at %s UTC, %s. Flower accepts one from %d s ahead of the server's to %d s "
        "behind. Check `timedatectl` on both.",
        f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}",
        finding,
        MOST_AHEAD,
        MOST_BEHIND,
    )


def _seconds_ahead(address: str, authority: Path) -> float:
    """Read the server's clock from any answer. If there is none, Flower says why."""
    with suppress(OSError, HTTPException, ValueError):
        tls = ssl.create_default_context(cafile=authority)
        with closing(HTTPSConnection(address, timeout=5, context=tls)) as server:
            server.request("HEAD", "/v1/fleet/")
            told = parsedate_to_datetime(server.getresponse().getheader("Date", ""))
            return (datetime.now(UTC) - told).total_seconds()
    return 0


def watch(address: str, authority: Path) -> None:
    """Log it if the clock is why the server will not have this device: now, or when Flower is refused."""
    with suppress(OSError, ValueError):  # Flower reports a bad file
        issued = x509.load_pem_x509_certificate(authority.read_bytes()).not_valid_before_utc
        if datetime.now(UTC) < issued:
            _say("is earlier than the fleet's certificates")
    if installed_transport() == "grpc":
        on_refused_timestamp(lambda: _say("is too far from the server's"))
    elif not -MOST_BEHIND < (ahead := _seconds_ahead(address, authority)) < MOST_AHEAD:
        _say(f"is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's")
