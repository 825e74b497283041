"""A device's side of a secure sum (Bonawitz et al., CCS 2017, with the neighbours of Bell et al.).

It adds a mask of its own, and one for each neighbour that the neighbour subtracts. Its neighbours hold shares
of both secrets, and later give the server one kind: of its own mask if it uploaded, else of its key.
They do so only once enough devices have signed the same account of the step, and of who dropped out.
"""

import os
import struct
from collections.abc import Collection
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from common.arrays import digest
from common.errors import FedsenseError
from common.specs import BadPayloadError
from common.store.atomic import sync_folder, write_atomically
from fedsense.aggregation.private import messages, neighbours, shamir
from fedsense.aggregation.private.identity import Identity
from fedsense.aggregation.private.messages import (
    Advert,
    Advertising,
    Confirmation,
    Confirming,
    Packet,
    Share,
    Sharing,
    Unmasking,
    Uploading,
)
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS, least_survivors
from fedsense.aggregation.private.sealed import Vector

KEPT_SESSIONS = 6
BOX = struct.Struct(">HH17s17s")  # its sender's least company, the shares' number, and the two shares
ADVERTISED, SHARED, UPLOADED, CONFIRMED = "advertised", "shared", "uploaded", "confirmed"


class Session(Packet):
    """What a device remembers of one step between its messages."""

    box_secret: bytes = b""
    mask_secret: bytes = b""
    own_seed: bytes = b""
    members: list[str] = []
    neighbours: list[str] = []
    context: str = ""
    adds: bool = False
    dropped: list[str] = []
    least: dict[str, int] = {}  # the devices that must add to the sum, by each secret's owner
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

    def _require_company(self, devices: int, least: int = 0) -> None:
        if devices < (least := max(least, self._least)):
            raise FedsenseError(
                f"it takes part only in sums of at least {least} devices, and this has {devices}."
            )

    def advertise(self, asked: Advertising) -> tuple[Advert, list[str]]:
        """Make fresh keys, and choose neighbours."""
        members = sorted(set(asked.members))
        if self._name not in members or not all(map(self._identity.node_key_of, members)):
            raise BadPayloadError("its list of devices is not that of the signed roster")
        self._require_company(len(members))
        for old in sorted(self._folder.glob("*"), key=os.path.getmtime)[:-KEPT_SESSIONS]:
            old.unlink()
        box, mask = os.urandom(32), os.urandom(messages.SECRET_BYTES)
        chosen = neighbours.choose_neighbours(self._name, members)
        kept = Session(box_secret=box, mask_secret=mask, members=members, neighbours=chosen)
        self._save(asked.session, ADVERTISED, kept)
        box_key, mask_key = (messages.private_key(s).public_key().public_bytes_raw() for s in (box, mask))
        signed = self._identity.sign("keys", asked.session, box_key, mask_key)
        return Advert(box_key=box_key, mask_key=mask_key, signed=signed), chosen

    def _threshold(self, kept: Session, present: Collection[str]) -> int:
        """Return how many shares give a secret. So many of its neighbours must be there to mask with."""
        threshold = neighbours.degree_and_threshold(len(kept.members))[1]
        if (count := len(set(kept.neighbours) & set(present))) + 1 < threshold:
            raise FedsenseError(
                f"only {count} of its neighbours are enrolled and present, and it needs {threshold - 1}."
            )
        return threshold

    def share(self, asked: Sharing) -> dict[str, bytes]:
        """Return a box for each peer whose keys are sound. A neighbour's has its shares of both secrets."""
        kept, name = self._take(asked.session, ADVERTISED), self._name
        others = set(kept.members) - {name}
        peers = {
            peer: advert
            for peer, advert in asked.adverts.items()
            if peer in others
            and self._identity.trusts(
                peer, advert.signed, "keys", asked.session, advert.box_key, advert.mask_key
            )
        }
        threshold = self._threshold(kept, peers)
        box_key, mask_key = messages.private_key(kept.box_secret), messages.private_key(kept.mask_secret)
        own_seed, holders = (
            os.urandom(messages.SECRET_BYTES),
            [name, *(p for p in kept.neighbours if p in peers)],
        )
        seed_shares, key_shares = (
            dict(zip(holders, shamir.split(secret, threshold, len(holders)), strict=True))
            for secret in (own_seed, kept.mask_secret)
        )
        kept = Session(
            own_seed=own_seed,
            members=kept.members,
            neighbours=kept.neighbours,
            box_keys={peer: messages.agreed(box_key, each.box_key, "box") for peer, each in peers.items()},
            pair_keys={
                peer: messages.agreed(mask_key, each.mask_key, "pair") for peer, each in peers.items()
            },
            seed_shares={name: seed_shares[name]},
        )
        self._save(asked.session, SHARED, kept)
        contents = {
            peer: BOX.pack(self._least, *seed_shares[peer], key_shares[peer][1]) for peer in holders[1:]
        }
        return {
            peer: ChaCha20Poly1305(key).encrypt(_nonce(name, peer), contents.get(peer, b""), None)
            for peer, key in kept.box_keys.items()
        }

    def mask(self, asked: Uploading, vector: Vector, step: str, *, adds: bool) -> str:
        """Mask a vector, with the peers whose boxes have come. Return the hash that the masks are bound to.

        `step` is a digest of the run, its settings, the step and the model, as this device was given them.
        """
        kept = self._take(asked.session, SHARED)
        if asked.devices != len(kept.members):  # its share of the noise is sized by that
            raise BadPayloadError("its number of devices has changed")
        context = digest(step, asked.model_dump(exclude={"boxes"}), kept.members)
        peers = kept.box_keys.keys() & asked.boxes.keys()
        seed_shares, key_shares, least = dict(kept.seed_shares), {}, {self._name: self._least}
        for peer in peers:
            try:
                box = ChaCha20Poly1305(kept.box_keys[peer]).decrypt(
                    _nonce(peer, self._name), asked.boxes[peer], None
                )
            except InvalidTag:
                raise BadPayloadError(f"the shares from {peer} are damaged") from None
            if box:
                least[peer], index, seed, key = BOX.unpack(box)
                seed_shares[peer], key_shares[peer] = (index, seed), (index, key)
        self._threshold(kept, peers)
        left = Session(
            members=kept.members,
            neighbours=sorted(peers & set(kept.neighbours)),
            context=context,
            adds=adds,
            least=least,
            seed_shares=seed_shares,
            key_shares=key_shares,
        )
        self._save(asked.session, UPLOADED, left)
        messages.add_mask(vector, messages.derived(kept.own_seed, "own"))
        for peer in peers:
            messages.add_mask(
                vector, messages.derived(kept.pair_keys[peer], context), subtract=peer < self._name
            )
        return context

    def confirm(self, asked: Confirming) -> Confirmation:
        """Sign the one list of dropouts that this device will act on."""
        kept, dropped = self._take(asked.session, UPLOADED), sorted(set(asked.dropped))
        if self._name in dropped:
            raise BadPayloadError("it lists this device as dropped")
        self._threshold(kept, set(kept.members) - set(dropped))
        self._save(asked.session, CONFIRMED, kept.model_copy(update={"dropped": dropped}))
        signed = self._identity.sign("survivors", kept.context, digest(dropped), kept.adds)
        return Confirmation(adds=kept.adds, signed=signed)

    def unmask(self, asked: Unmasking) -> dict[str, Share]:
        """Return one share for each device that chose this one, and forget the other."""
        kept = self._take(asked.session, CONFIRMED)
        survivors, dropped = set(kept.members) - set(kept.dropped), digest(kept.dropped)
        agreeing = [
            each
            for peer, each in asked.confirmations.items()
            if peer in survivors
            and self._identity.trusts(peer, each.signed, "survivors", kept.context, dropped, each.adds)
        ]
        self._require_company(len(agreeing), least_survivors(len(kept.members)))
        adding = sum(each.adds for each in agreeing)
        self._require_company(adding)
        return {
            peer: share if peer in survivors else kept.key_shares[peer]
            for peer, share in kept.seed_shares.items()
            # A neighbour's own mask stays on unless its policy too is met.
            if peer not in survivors or adding >= kept.least[peer]
        }
