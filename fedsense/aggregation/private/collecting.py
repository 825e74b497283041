"""The server's side of secure sums under `collect-for`, where each device is heard once for a sum."""

from flwr.app import RecordDict

from common.limits import MAX_SAMPLES
from fedsense.aggregation.private import one_exchange
from fedsense.aggregation.private.aggregator import PrivateAggregator, PrivateProgress
from fedsense.aggregation.private.messages import RECORD, Answer, Ask, Uploading
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS
from fedsense.aggregation.private.unmasking import KeyExchange


def _asking(members: list[str], samples: int) -> Ask:
    return Ask(upload=Uploading(devices=len(members), samples=samples, rho=0, members=members))


class OneExchangeAggregator(PrivateAggregator):
    """If a member is missing, the others' uploads are noise, and they are asked again without it."""

    @staticmethod
    def first_request(members: list[str]) -> RecordDict:
        """Return what a run's first sum asks of its members, which depends on nothing that they have said."""
        return RecordDict({RECORD: _asking(sorted(members), MAX_SAMPLES).to_record()})

    def _begin(self) -> None:
        self._require_members(len(self._sum.counts))
        self._begin_with(sorted(self._sum.counts), {})

    def _begin_with(self, members: list[str], absent: dict[str, str]) -> None:
        # A guess at the largest count saves bytes, but a wrong one would cost a visit.
        self._progress, self._largest = PrivateProgress(keys=KeyExchange(members=members), absent=absent), 0
        self._begin_upload(members, len(members))

    def _ask(self, device: str) -> Ask:
        return _asking(self._progress.keys.members, self._progress.terms.samples)

    def _add(self, device: str, reply: RecordDict) -> None:
        lock = one_exchange.check_lock(Answer.read(reply).lock, len(self._progress.keys.members))
        super()._add(device, reply)
        self._progress.locks[device] = lock

    def _advance(self) -> bool:
        progress, members = self._progress, self._progress.keys.members
        if progress.stage == "done":
            return False
        self._require(len(progress.heard), LEAST_UPLOADS)
        if len(progress.heard) < len(members):
            self._begin_with(sorted(progress.heard), progress.absent)
        else:
            self._require_adders(sum(bool(lock.pads) for lock in progress.locks.values()))
            one_exchange.unmask(self._vector, members, progress.locks)
            self._finish()
        return True
