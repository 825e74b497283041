"""Sums in the clear: each reply is checked, added, and let go."""

from dataclasses import dataclass, replace

import numpy as np
from flwr.app import RecordDict

from common.arrays import Arrays, with_prefix
from common.device_data import DeviceData, count_classes
from common.errors import FedsenseError
from common.agreement import MAX_NOTE_LENGTH, MAX_NOTES, DeviceProfile
from common.method import Method
from common.min_count import withhold_small
from common.specs import BadPayloadError, as_declared
from common.steps import Step, Task, Total, Upload
from fedsense.aggregation.aggregator import Aggregator, Progress
from fedsense.aggregation.payloads import read_arrays, read_upload, upload_content
from fedsense.aggregation.sealer import Sealer
from fedsense.aggregation.summing import FixedPointSum

HAS_WARNINGS = "It has warnings about its files. Run `fedsense check` there to see them."


class PlainProgress(Progress):
    # Each sender's count and diagnostics.
    heard: dict[str, tuple[int, dict[str, float]]] = {}


class PlainAggregator(Aggregator):
    """One exchange a sum.

    The server holds one sum, whatever the number of devices, unless a step sees them.
    """

    sees_devices = True
    _progress: PlainProgress

    def _begin(self) -> None:
        self._spec = self._sum.step.up(1)
        self._progress = PlainProgress(awaited=dict.fromkeys(self._sum.counts))
        self._running, self._each = FixedPointSum(self._spec), dict[str, Arrays]()

    def _restore(self, progress: bytes, stored: Arrays) -> None:
        self._begin()
        self._progress = PlainProgress.model_validate_json(progress)
        self._running.restore(with_prefix(stored, "sum/"))
        for number, device in enumerate(self._sum.counts):
            if arrays := with_prefix(stored, f"{number}/"):
                self._keep(device, arrays)

    def _partial_sum(self) -> Arrays:
        arrays = {f"sum/{name}": words for name, words in self._running.state().items()}
        for number, device in enumerate(self._sum.counts):
            arrays |= {f"{number}/{name}": array for name, array in self._each.get(device, {}).items()}
        return arrays

    @property
    def reply_bytes(self) -> int:
        return sum(each.max_bytes for each in self._spec.values()) or 1

    def _request(self, device: str) -> tuple[str, RecordDict]:
        return self._sum.phase, self._sum.content

    def _add(self, device: str, reply: RecordDict) -> None:
        step, count = self._sum.step, self._sum.counts[device]
        upload = step.receive(
            read_upload(reply, step.up(count), step.diagnostics, count), self._sum.sent, device
        )
        self._running.add(upload.arrays)
        self._progress.heard[device] = upload.count, upload.diagnostics
        self._keep(device, upload.arrays)

    def _keep(self, device: str, arrays: Arrays) -> None:
        if self._metrics.uploads is not None:
            arrays = as_declared(arrays, self._spec)
            self._metrics.uploads[device] = self._metrics.uploads.get(device, {}) | arrays
        if self._sum.step.sees_devices or self._metrics.uploads is not None:
            self._each[device] = arrays

    def _total(self, all_count: int) -> tuple[Total, list[str]]:
        step, heard, each = self._sum.step, self._progress.heard, self._each
        senders = [device for device in self._sum.counts if device in heard]
        count = sum(heard[device][0] for device in senders)
        for name in step.diagnostics if senders else ():
            self._metrics.figures[name] = sum(heard[d][0] * heard[d][1][name] for d in senders) / max(
                count, 1
            )
        uploads = tuple(Upload(each[d], heard[d][0]) for d in senders) if step.sees_devices else ()
        total = Total(self._running.total(), count, len(senders), self._sum.server_round, all_count, uploads)
        del self._running, self._each
        return total, senders


@dataclass(frozen=True)
class PlainSealer(Sealer):
    """Sends a device's numbers as they are, less those under `min-count`."""

    min_count: int
    simulated_nodes: int | None

    def profile(self, data: DeviceData) -> DeviceProfile:
        sizes = np.array([len(data.train), len(data.test)])
        train_count, test_count = withhold_small(sizes, self.min_count).tolist()
        by_class = count_classes(data.train.y, len(data.layout.classes))
        # A warning may quote a cell, so a real device's stay in its log.
        notes = data.notes if self.simulated_nodes else (HAS_WARNINGS,) * bool(data.notes)
        return DeviceProfile(
            device=data.device,
            layout=data.layout,
            train_count=train_count,
            test_count=test_count,
            class_counts=withhold_small(by_class, self.min_count).tolist(),
            data_digest=data.data_digest,
            split_digest=data.split_digest,
            notes=tuple(text[:MAX_NOTE_LENGTH] for text in notes[:MAX_NOTES]),
            units=data.units,
            held_out=data.held_out,
            train_wearers=data.train.wearers if train_count else (),
            test_wearers=data.test.wearers if test_count else (),
            simulated_nodes=self.simulated_nodes,
        )

    def token(self, data: DeviceData) -> str:
        return data.split_digest

    def seal(self, method: Method, step: Step, phase: str, task: Task, request: RecordDict) -> RecordDict:
        upload = step.local(read_arrays(request, step.down(), is_shared=True), task)
        try:
            return upload_content(replace(upload, arrays=as_declared(upload.arrays, step.up(upload.count))))
        except BadPayloadError as error:
            raise FedsenseError(f"its upload is not what {type(step).__name__} declares: {error}") from None
