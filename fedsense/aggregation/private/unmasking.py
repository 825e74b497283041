"""The server's side of one secure sum. It passes keys and boxes on, and then takes the masks off the sum."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property

from Crypto.Protocol.SecretSharing import Shamir
from pydantic import BaseModel, ConfigDict, Field

from common.specs import BadPayloadError
from fedsense.aggregation.private import messages
from fedsense.aggregation.private.messages import Advert, Share, Sharing
from fedsense.aggregation.private.neighbours import Circle
from fedsense.aggregation.private.sealed import Vector


class KeyExchange(BaseModel):
    """Fill `adverts` and then `boxes`, each by its sender. The server can open no box."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    session: str = Field(default_factory=lambda: os.urandom(16).hex())
    adverts: dict[str, Advert] = {}
    boxes: dict[str, dict[str, bytes]] = {}

    @cached_property
    def _circle(self) -> Circle:
        return Circle(list(self.adverts), self.session)

    def sharing(self, device: str) -> Sharing:
        """Return what a device needs to share its secrets."""
        adverts = {peer: self.adverts[peer] for peer in self._circle.neighbours(device)}
        return Sharing(session=self.session, members=list(self.adverts), adverts=adverts)

    def boxes_for(self, device: str) -> dict[str, bytes]:
        """Return the boxes of the neighbours that a device masks with: each has sent one to the other."""
        peers = (peer for peer in self._circle.neighbours(device) if peer in self.boxes[device])
        return {peer: self.boxes[peer][device] for peer in peers if device in self.boxes.get(peer, ())}

    def unmask(
        self, vector: Vector, senders: Collection[str], released: Mapping[str, Mapping[str, Share]]
    ) -> None:
        """Take from the sum of the senders' uploads their own masks, and those of neighbours that dropped."""
        for device in self.boxes:
            if device in senders:
                messages.add_mask(
                    vector, messages.derived(self._secret(device, released), "own"), subtract=True
                )
            elif peers := [peer for peer in self.boxes_for(device) if peer in senders]:
                key = messages.private_key(self._secret(device, released))
                for peer in peers:
                    pair = messages.agreed(key, self.adverts[peer].mask_key, "pair")
                    messages.add_mask(vector, pair, subtract=peer < device)

    def _secret(self, device: str, released: Mapping[str, Mapping[str, Share]]) -> bytes:
        holders, needed = [device, *self._circle.neighbours(device)], self._circle.threshold
        shares = dict(released[each][device] for each in holders if device in released.get(each, ()))
        if len(shares) < needed:
            raise BadPayloadError(
                f"only {len(shares)} devices helped to unmask {device}, and it takes {needed}"
            )
        return bytes(Shamir.combine(list(shares.items())[:needed], False))
