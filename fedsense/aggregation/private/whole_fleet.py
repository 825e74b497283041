"""Secure sums of which the server gets the whole fleet's total or nothing. They need no groups."""

import os
from collections.abc import Collection, Sequence

from fedsense.aggregation.private import masking
from fedsense.aggregation.private.aggregator import MaskedAggregator
from fedsense.aggregation.private.groups import Card, card_of
from fedsense.aggregation.private.sealer import MaskingSealer, RunSecrets
from fedsense.aggregation.private.sums import Group, Pool


class FleetAggregator(MaskedAggregator):
    def enrol(self, connected: Collection[str]) -> list[str]:
        self._cards = {device: card_of(profile.card) for device, profile in self.profiles.items()}
        self.least_participants = max(card.least for card in self._cards.values())
        return []

    def whole(self, devices: Sequence[str]) -> list[Group]:
        return [tuple(devices)] if set(devices) == self.profiles.keys() else []

    def participants(self, devices: Sequence[str]) -> int:
        return sum(self.profiles[device].participant_count for device in devices)

    def _mates(self, device: str, pool: Pool) -> Group:
        return (device,)


class FleetSealer(MaskingSealer):
    def _new_secrets(self) -> RunSecrets:
        secret = os.urandom(32)
        least = self._policy.least_peers + 1
        card = Card(key=masking.public_key(secret), nonce="", least=least, regroup=self._policy.regroup)
        return RunSecrets(secret=secret, card=self._signed(card))
