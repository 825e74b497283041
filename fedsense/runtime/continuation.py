"""Where a run with `init-model` begins, so that it counts no window twice and holds no withdrawn device."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from common.agreement import Layout
from common.errors import FedsenseError
from common.names import distinct_labels, label_key, listing
from common.settings import Settings
from common.store.model_file import StoredModel, model_file
from fedsense.aggregation.private.budget import inherited_from
from fedsense.data.layouts import difference
from fedsense.methods.forms import forms_of
from fedsense.methods.heads.calibration import kept_calibration
from fedsense.methods.heads.earlier import RECEIPTS, kept_classes
from fedsense.methods.heads.ridge_head import FixedFeatures
from fedsense.registry import bind_method, method_class
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.receipts import copy_state, receipt_name
from fedsense.store.run_folder import RunFolder, open_with_sums

UNNAMED = "?"  # stands for the devices of a model that does not list them


def is_sum_of_windows(settings: Settings) -> bool:
    """Return whether the model is solved from sums to which a later run can add."""
    return method_class(settings.strategy).cross_validates and forms_of(settings).is_exact


def with_receipts(model: StoredModel, run: Checkpoint, summed: Iterable[str]) -> StoredModel:
    """Note beside a model's sums which windows they hold."""
    if not is_sum_of_windows(run.settings):
        return model
    own = dict.fromkeys(summed, receipt_name(run.run_id, is_cumulative=bool(run.counted)))
    noted = np.frombuffer(json.dumps(run.counted | own).encode(), np.uint8)
    return replace(model, arrays=model.arrays | {RECEIPTS: noted})


class Continuation:
    """`previous` is None if the run begins afresh. `counted` has its receipts, by device."""

    def __init__(self, settings: Settings, removed: Iterable[str], say: Callable[[str], None]) -> None:
        self._say = say
        self._settings = settings
        self.previous: StoredModel | None = None
        self.counted: dict[str, str] = {}
        if not settings.init_model:
            return
        previous = open_with_sums(settings.init_model)
        devices = previous.lineage.devices
        barred = settings.replace(exclude_devices=(*removed, *settings.exclude_devices))
        held = listing(
            [device for device in devices if barred.excludes(device)] if devices else barred.exclude_devices
        )
        if held:
            self._give_up(
                f"init-model {'has' if devices else 'may have'} learnt from {held}, whom this run leaves out"
            )
            return
        self.previous = previous
        if is_sum_of_windows(settings):
            noted = previous.arrays.get(RECEIPTS)
            self.counted = (
                dict.fromkeys(devices or [UNNAMED], "") if noted is None else json.loads(noted.tobytes())
            )
        assert settings.output_dir is not None
        source = RunFolder(model_file(settings.init_model).parent)
        copy_state(source.device_state, RunFolder(settings.output_dir).device_state, self.counted)

    def _give_up(self, cause: str) -> None:
        if not is_sum_of_windows(self._settings):
            raise FedsenseError(f"{cause}. That cannot be taken out of it, so train without init-model.")
        self._say(f"Warning: {cause}. So the model is rebuilt from the data that the others have now.")
        self.previous = None

    def check(self, run: Checkpoint) -> None:
        """After the roll call: refuse other samples than the model takes, and drop it if anybody left."""
        if not self.previous:
            return
        cause = difference(run.federation.layout, self.previous.federation.layout, "the model's")
        if cause:
            raise FedsenseError(f"The data does not fit init-model: {cause}. Train afresh without it.")
        lineage = self.previous.lineage
        known = (run.profiles[device] for device in lineage.devices if device in run.profiles)
        sites = [own.device for own in known if own.withdrawals > lineage.withdrawals.get(own.device, 0)]
        if sites:
            self._give_up(f"init-model may have learnt from somebody at {listing(sites)} who has withdrawn")

    def begin(self, run: Checkpoint) -> None:
        """Give a new run the earlier scaling and state."""
        previous = self.previous
        settings = run.settings
        layout = run.federation.layout
        assert previous is not None
        run.inherited = inherited_from(previous, settings)
        run.earlier_receipts = self.counted
        run.federation = replace(previous.federation, layout=layout)
        overlaps = {d: run.profiles[d].overlap if d in run.profiles else "none" for d in self.counted}
        is_replaced = (
            previous.head == "ridge" and bool(overlaps) and {*overlaps.values()} <= {"all", "unknown"}
        )
        unsure = self._warn_if_unsure(overlaps, is_replaced=is_replaced)
        if is_replaced and not unsure:  # the devices still have all that it learnt from
            return
        run.federation = replace(run.federation, layout=self._with_lost_classes(settings, layout))
        method = bind_method(settings, run.federation)
        if is_replaced:
            run.state = kept_classes(previous, method.layout.classes, FixedFeatures(method).size)
        else:
            run.state, run.counted = method.continued(previous), self.counted
        run.state |= kept_calibration(previous, method.layout.classes)

    def _warn_if_unsure(self, overlaps: Mapping[str, str], *, is_replaced: bool) -> bool:
        unsure = listing(d for d, overlap in overlaps.items() if overlap == "unknown")
        if unsure or UNNAMED in overlaps:
            result = (
                "So it is solved from today's recordings, and keeps only the activities that they lack."
                if is_replaced
                else "Any that are still there count twice."
            )
            whose = f" of {unsure}" if unsure else ""
            self._say(
                f"Warning: there is no record of which recordings{whose} init-model has learnt. {result}"
            )
        return bool(unsure)

    def _with_lost_classes(self, settings: Settings, layout: Layout) -> Layout:
        assert self.previous is not None
        present, earlier = set(map(label_key, layout.classes)), self.previous.federation.layout.classes
        if not (lost := [name for name in earlier if label_key(name) not in present]):
            return layout
        if method_class(settings.strategy).keeps_classes(settings, self.previous):
            return layout.model_copy(update={"classes": distinct_labels([*layout.classes, *earlier])})
        self._say(
            f"Warning: no device has {listing(lost)} any longer, so the new model loses "
            f"{'them' if lost[1:] else 'it'}. A run's folder, with its own preset, keeps such classes."
        )
        return layout
