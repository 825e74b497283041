"""Whom a model has learnt from, through every continuation and adaptation."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from common.names import distinct_names, fold


class Lineage(BaseModel):
    """`wearers` are people: a recording's device, or a subject of a data set that is dealt out to `devices`.

    Unless it `is_complete`, the model may also have learnt from people whom it cannot name. Those at sites
    have no names here: the sites remember them by the `runs`, and had so many `withdrawals` at the time.
    `rho` is what the runs' noise has spent, which protects nobody if it `lacks_noise` in part.
    """

    model_config = ConfigDict(frozen=True)

    devices: tuple[str, ...] = ()
    wearers: tuple[str, ...] = ()
    is_complete: bool = True
    runs: tuple[str, ...] = ()
    withdrawals: dict[str, int] = {}
    rho: float = 0
    lacks_noise: bool = False

    def __add__(self, later: "Lineage") -> "Lineage":
        return Lineage(
            devices=distinct_names([*self.devices, *later.devices]),
            wearers=distinct_names([*self.wearers, *later.wearers]),
            is_complete=self.is_complete and later.is_complete,
            runs=tuple(dict.fromkeys([*self.runs, *later.runs])),
            withdrawals=later.withdrawals | self.withdrawals,
            rho=self.rho + later.rho,
            lacks_noise=self.lacks_noise or later.lacks_noise,
        )

    def known_among(self, wearers: Iterable[str]) -> list[str]:
        """Return those of some wearers whom the model is known to have learnt from."""
        known = set(map(fold, self.wearers))
        return [wearer for wearer in wearers if fold(wearer) in known]

    def are_new(self, wearers: Iterable[str]) -> bool | None:
        """Return whether the model has learnt from none of some wearers, or None if that is not known."""
        wearers = list(wearers)
        return False if self.known_among(wearers) else (self.is_complete and bool(wearers)) or None


UNRECORDED = Lineage(is_complete=False)
