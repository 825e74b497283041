"""FedREPA as a method: what goes down, what comes back, and who answers."""

import math
from collections.abc import Iterator
from dataclasses import replace

from common.agreement import Layout
from common.options import Overrides
from common.settings import Settings
from common.specs import ArraySpec, CountSpec, Spec
from fedrepa_app.client import FedRepaClient
from fedrepa_app.options import FedRepaOptions
from fedrepa_app.prototypes import MAX_EXPONENT
from fedsense.methods.networks.supervised import SupervisedMethod
from strategies.fedrepa import FedRepa

MAX_FLOAT32_EXPONENT, MAX_NARROW_EXPONENT = 30, 8


class FedRepaMethod(SupervisedMethod):
    """Relation-preserving prototype alignment, for labelled data under label skew."""

    Options = FedRepaOptions
    options: FedRepaOptions
    client_class = FedRepaClient

    @classmethod
    def auto(cls, settings: Settings, layout: Layout) -> Overrides:
        found = super().auto(settings, layout)
        is_open = settings.preset == "paper" and not cls.Options.parse(settings.flat()).network
        return {**found, "network": f"unit-{found['network']}"} if is_open else found

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        options = FedRepaOptions.parse(settings.flat())
        if options.sam != "encoder":  # neither loss involves the head, so there the shift is zero
            yield f"sam={options.sam}", ("sam", "sam-rho")
        if not options.relation_loss:
            yield "relation-loss=false", ("lambda-rel", "cache-momentum")
        if not options.contrast_loss:
            yield "contrast-loss=false", ("lambda-proto", "contrast-temperature")
        if not options.trust:
            yield "trust=false", ("trust-support", "trust-coverage")
        if not options.trust_aggregation:
            yield "trust-aggregation=false", ("beta", "deviation-scale")

    def sent(self) -> Spec:
        return super().sent() | {
            "prototypes": ArraySpec((self.output_count, self.feature_size), low=-1.001, high=1.001),
            "trust": ArraySpec((self.output_count,), low=0, high=1.001),
        }

    def returned(self, count: int) -> Spec:
        classes, most, change = self.output_count, 1.001 * count, self.change_spec(count)
        # a_k / n_k lies between exp(-fall) and exp(rise), and the fixed point must serve both ends.
        rise, fall = (
            min(self.options.strength * scale, MAX_EXPONENT) for scale in (1, self.options.deviation_scale)
        )
        dtype = "float32" if max(rise, fall) <= MAX_FLOAT32_EXPONENT else "float64"
        step, high = change.step * 2.0 ** -math.ceil(fall / math.log(2)), change.high * math.exp(rise)
        # 32 bits cannot serve weights that differ by more. With noise, a device's weight is clipped.
        narrow, gain = rise + fall <= MAX_NARROW_EXPONENT, math.exp(min(rise, 1))
        change = replace(change, most=change.most * math.exp(rise) * narrow, norm=change.norm * gain)
        return {
            "change": replace(change, dtype=dtype, low=-high, high=high, step=step, weighted_by="weight"),
            "weight": ArraySpec((1,), dtype, 0, most * math.exp(rise), step, norm=gain),
            "prototypes": ArraySpec(
                (classes, self.feature_size), low=-most, high=most, is_model=True, weighted_by="trust", norm=1
            ),
            "trust": ArraySpec((classes,), low=0, high=most, norm=1),
            "counts": CountSpec((classes,), high=count),
            "dispersion": ArraySpec((1,), low=0, high=most),
            "deviation": ArraySpec((1,), low=0, high=1, is_per_sample=False),
        }

    def strategy(self) -> FedRepa:
        return FedRepa()
