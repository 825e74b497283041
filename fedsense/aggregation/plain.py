"""Sums in the clear: each reply is checked, added, and let go."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import RecordDict

from common.agreement import MAX_NOTE_LENGTH, MAX_NOTES, DeviceProfile
from common.arrays import Arrays, with_prefix
from common.device_data import DeviceData, class_numbers, count_classes
from common.errors import FedsenseError
from common.min_count import withhold_small
from common.specs import BadPayloadError, as_declared, summed
from common.steps import Step, Total, Upload
from fedsense.aggregation.aggregator import (
    PROGRESS,
    Aggregator,
    Holdings,
    Metrics,
    OpenSum,
    Progress,
    Sum,
    Unit,
)
from fedsense.aggregation.payloads import read_arrays, read_upload, upload_content
from fedsense.aggregation.sealer import Loader, Sealer, Work, checked_upload
from fedsense.aggregation.summing import FixedPointSum
from fedsense.data.device import Device
from fedsense.data.layouts import shared_layout

HAS_WARNINGS = "It has warnings about its files. Run `fedsense check` there to see them."
ADDERS = "participants"  # beside a site's diagnostics


class PlainProgress(Progress):
    # Each sender's count and diagnostics.
    heard: dict[str, tuple[int, dict[str, float]]] = {}


class PlainSum(OpenSum):
    """The server holds one sum, whatever the number of devices, unless a step sees them.

    `sites` has the number of participants of each device that adds theirs up itself.
    """

    form = "by itself"
    progress: PlainProgress

    def __init__(self, wanted: Sum, metrics: Metrics, state: Arrays, sites: dict[str, int]) -> None:
        super().__init__(wanted, metrics)
        self._sites = sites
        self._spec = wanted.step.up(1)
        self._running = FixedPointSum(self._spec)
        self._each: dict[str, Arrays] = {}
        self.progress = PlainProgress(awaited=dict.fromkeys(wanted.counts))
        with suppress(KeyError):  # no state, or that of a step with other arrays
            stored = PlainProgress.model_validate_json(state[PROGRESS].tobytes())
            if stored.key == wanted.key:
                self._running.restore(with_prefix(state, "sum/"))
                self.progress = stored
                for number, device in enumerate(wanted.counts):
                    self._keep(device, with_prefix(state, f"{number}/"))

    def _arrays(self) -> Arrays:
        arrays = {f"sum/{name}": words for name, words in self._running.state().items()}
        for number, device in enumerate(self.wanted.counts):
            arrays |= {f"{number}/{name}": array for name, array in self._each.get(device, {}).items()}
        return arrays

    @property
    def reply_bytes(self) -> int:
        return sum(each.max_bytes for each in self._spec.values()) or 1

    def _add(self, device: str, reply: RecordDict) -> None:
        step = self.wanted.step
        most = self.wanted.counts[device]
        if device in self._sites:
            upload = self._add_site(device, reply)
        else:
            upload = step.receive(
                read_upload(reply, step.up(most), step.diagnostics, most), self.wanted.sent, device
            )
            self._running.add(upload.arrays)
        self.progress.heard[device] = (upload.count, upload.diagnostics)
        self._keep(device, upload.arrays)

    def _add_site(self, device: str, reply: RecordDict) -> Upload:
        step = self.wanted.step
        most = self.wanted.counts[device]
        own = FixedPointSum(self._spec)
        upload = read_upload(reply, own.wire_spec(), (*step.diagnostics, ADDERS), most, least=0)
        if upload.diagnostics[ADDERS] not in range(self._sites[device] + 1):
            raise BadPayloadError("it claims more participants than it has")
        own.add_wire(upload.arrays)
        arrays = own.total()
        for name, spec in summed(step.up(most), self._sites[device]).items():
            spec.check(name, arrays[name])
        self._running.add_wire(upload.arrays)
        return replace(upload, arrays=arrays)

    def _keep(self, device: str, arrays: Arrays) -> None:
        uploads = self.metrics.uploads
        if arrays and uploads is not None:
            arrays = as_declared(arrays, self._spec)
            uploads[device] = uploads.get(device, {}) | arrays
        if arrays and (self.wanted.step.sees_devices or uploads is not None):
            self._each[device] = arrays

    def total(self, all_count: int) -> tuple[Total, list[str]]:
        step = self.wanted.step
        heard = {d: self.progress.heard[d] for d in self.wanted.counts if d in self.progress.heard}
        count = sum(own for own, _ in heard.values())
        for name in step.diagnostics if count else ():
            self.metrics.figures[name] = sum(own * figures[name] for own, figures in heard.values()) / count
        adders = sum(int(figures.get(ADDERS, 1)) for _, figures in heard.values())
        each = tuple(Upload(self._each[d], own) for d, (own, _) in heard.items() if own and step.sees_devices)
        return Total(self._running.total(), count, adders, self.wanted.server_round, all_count, each), list(
            heard
        )


class PlainAggregator(Aggregator):
    def holdings(self, device: str, classes: tuple[str, ...]) -> Holdings:
        profile = self.profiles[device]
        is_known = class_numbers(profile.layout.classes, classes) >= 0
        return Holdings(
            profile.train_count, int(np.sum(profile.class_counts, where=is_known)), profile.test_count
        )

    def units(self, devices: Sequence[str]) -> list[Unit]:
        found = []
        for device in devices:
            profile = self.profiles[device]
            flags = profile.have_labels or (any(profile.class_counts),)
            found += [Unit((device,), number, has_labels) for number, has_labels in enumerate(flags)]
        return found

    def open(self, wanted: Sum, metrics: Metrics, state: Arrays) -> OpenSum:
        profiles = (self.profiles[device] for device in wanted.counts)
        return PlainSum(
            wanted, metrics, state, {p.device: p.participant_count for p in profiles if p.is_site}
        )


@dataclass(frozen=True)
class PlainSealer(Sealer):
    """Sends a device's numbers as they are, less those under `min-count`. A site sends its people's sum."""

    device: Device
    min_count: int
    simulated_nodes: int | None

    def profile(self) -> DeviceProfile:
        device = self.device
        people = [self._own_profile(data) for data in device.participants()]
        if not device.is_site:
            return people[0]
        layout = shared_layout([each.layout for each in people])
        class_counts = np.zeros(len(layout.classes), np.int64)
        for each in people:
            class_counts[class_numbers(each.layout.classes, layout.classes)] += np.array(
                each.class_counts, np.int64
            )
        return DeviceProfile(
            device=device.name,
            layout=layout,
            train_count=sum(each.train_count for each in people),
            test_count=sum(each.test_count for each in people),
            class_counts=tuple(class_counts.tolist()),
            data_digest=device.split_digest,
            split_digest=device.split_digest,
            notes=(HAS_WARNINGS,) * bool(device.notes or any(each.notes for each in people)),
            units=people[0].units,
            held_out=people[0].held_out,
            simulated_nodes=self.simulated_nodes,
            is_site=True,
            participant_count=len(people),
            have_labels=tuple(any(each.class_counts) for each in people),
        )

    def _own_profile(self, data: DeviceData) -> DeviceProfile:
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

    def token(self) -> str:
        return self.device.split_digest

    def taking_part(self, request: RecordDict) -> list[list[Loader]]:
        return [[loader] for loader in self.device.loaders()]

    def seal(self, step: Step, phase: str, request: RecordDict, work: Work) -> RecordDict:
        arrays = read_arrays(request, step.down(), is_shared=True)
        if self.device.is_site:
            return _site_reply(
                step, work(arrays, lambda upload, name: checked_upload(step, upload, arrays, name))
            )
        upload = next(iter(work(arrays, lambda upload, _: upload)), None)
        if upload is None:
            raise FedsenseError("it has no samples for this step.")
        try:
            return upload_content(replace(upload, arrays=as_declared(upload.arrays, step.up(upload.count))))
        except BadPayloadError as error:
            raise FedsenseError(f"its upload is not what {type(step).__name__} declares: {error}") from None


def _site_reply(step: Step, uploads: Iterable[Upload]) -> RecordDict:
    running = FixedPointSum(step.up(1))
    figures = dict.fromkeys(step.diagnostics, 0.0)
    count = adders = 0
    for upload in uploads:
        running.add(upload.arrays)
        figures = {name: value + upload.count * upload.diagnostics[name] for name, value in figures.items()}
        count += upload.count
        adders += 1
    means = {name: value / max(count, 1) for name, value in figures.items()}
    return upload_content(Upload(running.wire(), count, means | {ADDERS: adders}))
