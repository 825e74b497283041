"""The server's side of one secure sum. It passes keys and boxes on, and then takes the masks off the sum."""

import os
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field

from common.specs import BadPayloadError
from fedsense.aggregation.private import messages, neighbours, shamir
from fedsense.aggregation.private.messages import Advert, Advertising, Share, Sharing
from fedsense.aggregation.private.sealed import Vector


class KeyExchange(BaseModel):
    """Fill `adverts` and then `boxes`, each by its sender. The server can open no box."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    session: str = Field(default_factory=lambda: os.urandom(16).hex())
    members: list[str] = []
    adverts: dict[str, Advert] = {}
    neighbours: dict[str, set[str]] = {}  # as each device chose them
    boxes: dict[str, dict[str, bytes]] = {}

    @property
    def advertising(self) -> Advertising:
        return Advertising(session=self.session, members=self.members)

    def sharing(self, device: str) -> Sharing:
        """Return what a device needs to share its secrets."""
        own = self.neighbours[device]
        adverts = {
            peer: each
            for peer, each in self.adverts.items()
            if peer in own or device in self.neighbours[peer]
        }
        return Sharing(session=self.session, adverts=adverts)

    def boxes_for(self, device: str) -> dict[str, bytes]:
        """Return the boxes of the peers that a device masks with: each has sent one to the other."""
        return {
            peer: self.boxes[peer][device]
            for peer in self.boxes[device]
            if device in self.boxes.get(peer, ())
        }

    def unmask(
        self, vector: Vector, contexts: Mapping[str, str], released: Mapping[str, Mapping[str, Share]]
    ) -> None:
        """Take from a sum its senders' own masks, and those of peers that dropped.

        Each sender has a context.
        """
        for device in self.boxes:
            if device in contexts:
                messages.add_mask(
                    vector, messages.derived(self._secret(device, released), "own"), subtract=True
                )
            elif peers := [peer for peer in self.boxes_for(device) if peer in contexts]:
                key = messages.private_key(self._secret(device, released))
                for peer in peers:
                    pair = messages.agreed(key, self.adverts[peer].mask_key, "pair")
                    messages.add_mask(vector, messages.derived(pair, contexts[peer]), subtract=peer < device)

    def _secret(self, device: str, released: Mapping[str, Mapping[str, Share]]) -> bytes:
        needed = neighbours.degree_and_threshold(len(self.members))[1]
        shares = dict(own[device] for own in released.values() if device in own)
        if len(shares) < needed:
            raise BadPayloadError(
                f"only {len(shares)} devices helped to unmask {device}, and it takes {needed}"
            )
        return shamir.combine(sorted(shares.items())[:needed])
