"""The masks of a sum that takes a single exchange, for devices that are never online together.

Each pair's mask comes from their node keys in the roster, so the masks cancel only if every member uploads.
A device also adds a mask of its own, which comes off only if enough of its peers have added something.
"""

import os
from collections.abc import Mapping

from common.errors import FedsenseError
from common.limits import MAX_COLLECTED_DEVICES
from common.specs import BadPayloadError
from fedsense.aggregation.private import shamir
from fedsense.aggregation.private.identity import Identity
from fedsense.aggregation.private.messages import SECRET_BYTES, SHARE_BYTES, Lock, add_mask, derived
from fedsense.aggregation.private.sealed import Vector


def _xor(first: bytes, second: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(first, second, strict=True))


def _entry(row: bytes, place: int) -> bytes:
    return row[place * SHARE_BYTES : (place + 1) * SHARE_BYTES]


def mask(
    vector: Vector, identity: Identity, members: list[str], context: str, least: int, adds: bool
) -> Lock:
    """Mask a vector for a sum to which `least` devices must add. A `context` must never be used again."""
    name = identity.device
    is_sound = len(set(members)) == len(members) <= MAX_COLLECTED_DEVICES and name in members
    if not (is_sound and all(map(identity.node_key_of, members))):
        raise BadPayloadError("its list of devices is not that of the signed roster")
    if len(members) < least:
        raise FedsenseError(
            f"it takes part only in sums of at least {least} devices, and this has {len(members)}."
        )
    seed, shares, pads = os.urandom(SECRET_BYTES), b"", b""
    add_mask(vector, derived(seed, "own"))
    for peer, (_, share) in zip(members, shamir.split(seed, least - adds, len(members)), strict=True):
        if peer == name:
            shares, pads = shares + bytes(SHARE_BYTES), pads + bytes(SHARE_BYTES)
            continue
        pair = derived(identity.secret_with(peer), context)
        add_mask(vector, derived(pair, "pair"), subtract=peer < name)
        shares += _xor(share, derived(pair, f"pad of {name}")[:SHARE_BYTES])
        pads += derived(pair, f"pad of {peer}")[:SHARE_BYTES]
    return Lock(threshold=least - adds, shares=shares, pads=pads if adds else b"")


def check_lock(lock: Lock | None, members: int) -> Lock:
    """Return a reply's lock, if it has an entry for each member."""
    if not lock or len(lock.shares) != members * SHARE_BYTES or len(lock.pads) not in (0, len(lock.shares)):
        raise BadPayloadError("its part of the secure sum is missing or not valid")
    return lock


def unmask(vector: Vector, members: list[str], locks: Mapping[str, Lock]) -> None:
    """Take the members' own masks off the sum of all their uploads."""
    for place, device in enumerate(members):
        lock = locks[device]
        helpers = [at for at, peer in enumerate(members) if locks[peer].pads and peer != device]
        if len(helpers) < lock.threshold:
            raise BadPayloadError(
                f"only {len(helpers)} devices added beside {device}, and its policy asks for {lock.threshold}"
            )
        shares = [
            (at + 1, _xor(_entry(lock.shares, at), _entry(locks[members[at]].pads, place)))
            for at in helpers[: lock.threshold]
        ]
        add_mask(vector, derived(shamir.combine(shares), "own"), subtract=True)
