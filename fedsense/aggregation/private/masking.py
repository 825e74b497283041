"""A device's side of a secure sum (Bonawitz et al., CCS 2017, with the neighbours of Bell et al.).

It adds a mask of its own, and one for each neighbour that the neighbour subtracts. Its neighbours hold shares
of both secrets, and later give the server one kind: of its own mask if it uploaded, else of its key.
"""

import os
from pathlib import Path

from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from common.arrays import digest
from common.errors import FedsenseError
from common.specs import BadPayloadError
from common.store.atomic import sync_folder, write_atomically
from fedsense.aggregation.private import messages
from fedsense.aggregation.private.identity import Identity
from fedsense.aggregation.private.messages import Advert, Packet, Share, Sharing, Unmasking, Uploading
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS, Circle, least_survivors
from fedsense.aggregation.private.sealed import Vector

KEPT_SESSIONS = 6
ADVERTISED, SHARED, UPLOADED = "advertised", "shared", "uploaded"


class Session(Packet):
    """What a device remembers of one step between its messages."""

    box_secret: bytes = b""
    mask_secret: bytes = b""
    own_seed: bytes = b""
    members: list[str] = []
    threshold: int = 0
    box_keys: dict[str, bytes] = {}
    pair_keys: dict[str, bytes] = {}
    seed_shares: dict[str, Share] = {}
    key_shares: dict[str, Share] = {}


def _nonce(sender: str, receiver: str) -> bytes:
    """A pair's key seals one box each way."""
    return bytes([sender < receiver]) + bytes(11)


class Masker:
    """Each stage uses up the file of the one before, so none can be had twice, even after a restart."""

    def __init__(self, identity: Identity, folder: Path, least_peers: int) -> None:
        self._identity, self._name = identity, identity.device
        self._folder, self._least = folder / "sessions", max(least_peers + 1, LEAST_UPLOADS)

    def _path(self, session: str, stage: str) -> Path:
        return self._folder / f"{digest(session)}.{stage}"

    def _save(self, session: str, stage: str, kept: Session) -> None:
        write_atomically(self._path(session, stage), kept.model_dump_json())

    def _take(self, session: str, stage: str) -> Session:
        path = self._path(session, stage)
        try:
            content = path.read_bytes()
            path.unlink()  # of two processes, only one gets past this
        except FileNotFoundError:
            raise FedsenseError(
                "it has no keys for this stage of the secure sum, or has used them."
            ) from None
        sync_folder(self._folder)
        return Session.model_validate_json(content)

    def _require_company(self, devices: int, peers: int, threshold: int, least: int = 0) -> None:
        if devices < (least := max(least, self._least)):
            raise FedsenseError(
                f"it takes part only in sums of at least {least} devices, and this has {devices}."
            )
        if peers + 1 < threshold:
            raise FedsenseError(
                f"only {peers} of its neighbours are enrolled and present, and it needs {threshold - 1}."
            )

    def advertise(self, session: str) -> Advert:
        """Make fresh keys."""
        for old in sorted(self._folder.glob("*"), key=os.path.getmtime)[:-KEPT_SESSIONS]:
            old.unlink()
        box, mask = os.urandom(32), os.urandom(messages.SECRET_BYTES)
        self._save(session, ADVERTISED, Session(box_secret=box, mask_secret=mask))
        keys = (messages.private_key(secret).public_key().public_bytes_raw() for secret in (box, mask))
        return self._identity.advert(session, *keys)

    def share(self, asked: Sharing) -> dict[str, bytes]:
        """Return, for each neighbour whose keys are sound, a box with its shares of both secrets."""
        kept, name = self._take(asked.session, ADVERTISED), self._name
        if name not in asked.members or len(set(asked.members)) < len(asked.members):
            raise BadPayloadError("its list of devices is not valid")
        circle = Circle(asked.members, asked.session)
        peers = {
            peer: asked.adverts[peer]
            for peer in circle.neighbours(name)
            if peer in asked.adverts and self._identity.trusts(asked.session, peer, asked.adverts[peer])
        }
        self._require_company(len(asked.members), len(peers), circle.threshold)
        box_key, mask_key = messages.private_key(kept.box_secret), messages.private_key(kept.mask_secret)
        own_seed, holders = os.urandom(messages.SECRET_BYTES), [name, *peers]
        seed_shares, key_shares = (
            dict(zip(holders, Shamir.split(circle.threshold, len(holders), secret, False), strict=True))
            for secret in (own_seed, kept.mask_secret)
        )
        kept = Session(
            own_seed=own_seed,
            members=asked.members,
            threshold=circle.threshold,
            box_keys={
                peer: messages.agreed(box_key, advert.box_key, "box") for peer, advert in peers.items()
            },
            pair_keys={
                peer: messages.agreed(mask_key, advert.mask_key, "pair") for peer, advert in peers.items()
            },
            seed_shares={name: seed_shares[name]},
        )
        self._save(asked.session, SHARED, kept)
        return {
            peer: ChaCha20Poly1305(kept.box_keys[peer]).encrypt(
                _nonce(name, peer),
                seed_shares[peer][0].to_bytes(2) + seed_shares[peer][1] + key_shares[peer][1],
                None,
            )
            for peer in peers
        }

    def mask(self, asked: Uploading, vector: Vector) -> None:
        """Mask a vector, with the neighbours whose boxes have come."""
        kept = self._take(asked.session, SHARED)
        if asked.devices != len(kept.members):  # its share of the noise is sized by that
            raise BadPayloadError("its number of devices has changed")
        seed_shares, key_shares = dict(kept.seed_shares), {}
        for peer in kept.box_keys.keys() & asked.boxes.keys():
            try:
                box = ChaCha20Poly1305(kept.box_keys[peer]).decrypt(
                    _nonce(peer, self._name), asked.boxes[peer], None
                )
            except InvalidTag:
                raise BadPayloadError(f"the shares from {peer} are damaged") from None
            index = int.from_bytes(box[:2])
            seed_shares[peer], key_shares[peer] = (index, box[2:18]), (index, box[18:])
        self._require_company(len(kept.members), len(key_shares), kept.threshold)
        left = Session(
            members=kept.members, threshold=kept.threshold, seed_shares=seed_shares, key_shares=key_shares
        )
        self._save(asked.session, UPLOADED, left)
        messages.add_mask(vector, messages.derived(kept.own_seed, "own"))
        for peer in key_shares:
            messages.add_mask(vector, kept.pair_keys[peer], subtract=peer < self._name)

    def unmask(self, asked: Unmasking) -> dict[str, Share]:
        """Return one share for each neighbour, and forget the other."""
        kept, dropped = self._take(asked.session, UPLOADED), set(asked.dropped)
        if self._name in dropped:
            raise BadPayloadError("it lists this device as dropped")
        survivors, peers = len(set(kept.members) - dropped), len(kept.key_shares.keys() - dropped)
        self._require_company(survivors, peers, kept.threshold, least_survivors(len(kept.members)))
        return {
            peer: (kept.key_shares if peer in dropped else kept.seed_shares)[peer]
            for peer in kept.seed_shares
        }
