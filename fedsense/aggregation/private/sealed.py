"""An upload as integers that can be masked: clipped, rounded to a public step and, if asked, noised.

Both ends derive the same fields from a step's declaration and the public `Terms`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array, Arrays, digest
from common.limits import MAX_SAMPLES
from common.randomness import generator
from common.specs import ArraySpec, BadPayloadError, CountSpec, Spec, summed
from common.steps import Step, Total, Upload
from fedsense.aggregation.private.accounting import share_sigma
from fedsense.aggregation.private.messages import Terms
from fedsense.aggregation.private.noise import discrete_gaussian
from fedsense.aggregation.private.ring import Ring

# Beside a step's own arrays. ZERO shows whether the masks have cancelled.
COUNT, HOLDERS, CLIPPED, ZERO, CPU, FIGURE = "/count", "/holders", "/clipped", "/zero", "/cpu", "/figure/"
NARROW_STEPS = 2**30  # in the largest sum of an array that declares `most`
# Each participant's rounding adds to the error, so the sum of more than this many takes another byte.
FEW_PARTICIPANTS = 32
FINENESS = 1024  # rounding may add this fraction to a sensitivity
LEAST_SHARE = 0.03  # of a step's budget for an array, beside its largest's
NOMINAL_SAMPLES = 100  # that every participant or device counts as, where that is the unit
SIGMAS = 12  # noise beyond this does not happen

Vector = dict[str, Array]


@dataclass(frozen=True)
class Field:
    """An array on the wire. With noise, `norm` bounds a unit's part, and each device adds `sigma` steps."""

    spec: ArraySpec
    step: float
    ring: Ring
    norm: float = 0
    sigma: float = 0

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape)


def _power_of_two(value: float) -> float:
    return float(2.0 ** math.ceil(math.log2(value)))


def _limit(spec: ArraySpec) -> float:
    """Integers get twice their range, since a quantised table may round past it."""
    return max(-spec.low, spec.high) * (2 if spec.dtype == "int" else 1)


def _as_products(spec: ArraySpec) -> ArraySpec:
    if spec.basis is None:
        return spec
    most = max(-spec.low, spec.high) * int(np.abs(spec.basis).sum(axis=1).max())
    return replace(spec, shape=(spec.shape[0], len(spec.basis)), low=-most, high=most)


def _declared(step: Step, count: int, sent: Arrays) -> Spec:
    specs = step.up(count)
    for name, spec in specs.items():
        if spec.ends_with:
            rows = int(np.flatnonzero(sent[spec.ends_with].any(axis=1)).max(initial=0)) + 1
            specs[name] = replace(spec, shape=(rows, *spec.shape[1:]))
    return specs


def _coarse_field(spec: ArraySpec, terms: Terms) -> Field:
    """The ring holds only the total, which is all that is ever read."""
    samples = terms.samples / 2  # which the server states with room to spare
    typical = samples * spec.most if spec.most else samples / 1.5 / spec.shape[0]
    most = samples * (spec.most or 1.2)
    rounding = math.sqrt(terms.participants / 6)
    step = typical / spec.levels / math.sqrt(terms.participants / 3)
    return Field(spec, step, Ring.holding(most / step + SIGMAS / 2 * rounding))


def _at_random(steps: Array) -> Array:
    """Round without bias. The values seed it, so that every engine gets the same."""
    return np.asarray(np.floor(steps + generator(0, digest(steps)).random(len(steps))))


def _exact_fields(step: Step, terms: Terms, sent: Arrays) -> dict[str, Field]:
    own = {COUNT: ArraySpec((1,), "int", 0, MAX_SAMPLES), ZERO: ArraySpec((1,), "int", 0, 2**50)}
    own |= dict.fromkeys((HOLDERS, CLIPPED), ArraySpec((1,), "int", 0, 1))
    own[CPU] = ArraySpec((1,), "float64", 0, 1e7, 2**-16)
    own |= {FIGURE + name: ArraySpec((1,), "float64", -1e38, 1e38) for name in step.diagnostics}
    fields = {}
    for name, spec in (_declared(step, terms.samples, sent) | own).items():
        if spec.wraps:
            fields[name] = Field(spec, 1, Ring(32))
        elif spec.basis is not None:
            products = _as_products(spec)
            fields[name] = Field(products, 1, Ring.holding(_limit(products)))
        elif spec.levels:
            fields[name] = _coarse_field(spec, terms)
        elif spec.most:
            steps = NARROW_STEPS * (1 if terms.participants <= FEW_PARTICIPANTS else 256)
            unit = max(_power_of_two(spec.most * terms.samples / steps), spec.step)
            fields[name] = Field(spec, unit, Ring.holding(steps + terms.participants))
        else:
            unit = 1 if spec.dtype == "int" else spec.step
            fields[name] = Field(spec, unit, Ring.holding(terms.participants * (_limit(spec) / unit + 1)))
    return fields


def _noisy_fields(step: Step, terms: Terms, sent: Arrays, hidden: str) -> dict[str, Field]:
    specs = _declared(step, 1, sent) | {COUNT: CountSpec((1,), high=1)}
    if hidden != "window":
        specs[CLIPPED] = ArraySpec((1,), low=0, high=1, norm=1, is_per_sample=False)
    roots = {name: math.sqrt(math.prod(spec.shape)) for name, spec in specs.items()}
    shares = {name: max(root, LEAST_SHARE * max(roots.values())) for name, root in roots.items() if root}
    units = terms.participants * (MAX_SAMPLES if hidden == "window" else 1)
    fields = {ZERO: Field(ArraySpec((1,), "int", 0, 0), 1, Ring(64))}
    for name, share in shares.items():
        spec, root = specs[name], roots[name]
        norm = spec.norm or (spec.high if isinstance(spec, CountSpec) else math.sqrt(spec.shape[-1]))
        unit = _power_of_two(norm / root / FINENESS)
        # Rounding moves each value of either sum by up to half a step.
        # A window is added or removed, and a larger unit's data is replaced by any other.
        sensitivity = (1 if hidden == "window" else 2) * norm / unit + root
        rho = terms.rho * share / sum(shares.values())
        sigma = share_sigma(sensitivity, rho, terms.makers, math.prod(spec.shape))
        ring = Ring.holding(units * sensitivity + SIGMAS * sigma * math.sqrt(terms.participants))
        fields[name] = Field(spec, unit, ring, norm, sigma)
    return fields


class Codec:
    """Turns a step's uploads into vectors of ring elements, and their sum into a `Total`.

    `unit` is what noise hides, if there is any.
    """

    def __init__(self, step: Step, terms: Terms, sent: Arrays, unit: str | None = None) -> None:
        self._step = step
        self._unit = unit
        self.fields = _noisy_fields(step, terms, sent, unit) if unit else _exact_fields(step, terms, sent)
        self.byte_count = sum(field.ring.byte_count(field.size) for field in self.fields.values())

    def _values(self, upload: Upload) -> Arrays:
        values = {name: np.zeros(field.spec.shape) for name, field in self.fields.items()}
        given = upload.arrays | {COUNT: np.array([upload.count]), HOLDERS: np.ones(1)}
        given |= {FIGURE + name: np.array([upload.count * x]) for name, x in upload.diagnostics.items()}
        for name in values.keys() & given.keys():
            basis = None if self._unit else self.fields[name].spec.basis
            own = given[name] if basis is None else given[name] @ basis.T.astype(np.float64)
            values[name][(slice(len(own)),) if own.ndim else ...] = own
        return values

    def whole_numbers(self, values: Arrays) -> Arrays:
        """Return one unit's values in steps, before noise."""
        if self._unit != "window":  # there, the step has clipped each window
            clip = self._clip_norm if self._unit else self._clip_values
            count = int(values[COUNT][0])
            values[CLIPPED][0] = max([clip(name, own, count) for name, own in values.items()])
        return {
            name: (_at_random if field.spec.levels and not self._unit else np.rint)(
                values[name].ravel() / field.step
            )
            for name, field in self.fields.items()
        }

    def _clip_values(self, name: str, values: Array, count: int) -> float:
        spec = self.fields[name].spec
        limit = spec.most * count if spec.most and not spec.levels else _limit(spec)
        if not values.size or max(values.max(), -values.min()) <= limit:
            return 0
        values.clip(-limit, limit, out=values)
        return 1

    def _clip_norm(self, name: str, values: Array, count: int) -> float:
        """Make a unit count the same whatever its size, and return the share of its length that is cut."""
        field = self.fields[name]
        values /= count if field.spec.is_per_sample else 1
        kept = min(field.norm / max(float(np.linalg.norm(values.ravel())), 1e-300), 1) if field.norm else 1
        values *= kept
        return 1 - kept

    def seal(self, uploads: Iterable[Upload], cpu_seconds: Callable[[], float] = float) -> Vector:
        """Return the sum of a device's participants' uploads, with its share of any noise."""
        units: Iterable[Arrays] = map(self._values, uploads)
        if self._unit == "device":
            units = _as_one(units)
        vector = self.zeros()
        for values in units:
            for name, whole in self.whole_numbers(values).items():
                vector[name] += self.fields[name].ring.of(whole)
        for name, field in self.fields.items():
            if field.sigma:
                vector[name] += field.ring.of(discrete_gaussian(field.sigma, field.size))
            elif name == CPU:
                vector[name] += field.ring.of(np.rint([cpu_seconds() / field.step]))
        return vector

    def zeros(self) -> Vector:
        return {name: field.ring.zeros(field.size) for name, field in self.fields.items()}

    def pack(self, vector: Vector) -> Array:
        return np.concatenate([field.ring.pack(vector[name]) for name, field in self.fields.items()])

    def add_packed(self, vector: Vector, packed: Array) -> None:
        for name, field in self.fields.items():
            own, packed = np.split(packed, [field.ring.byte_count(field.size)])
            vector[name] += field.ring.unpack(own, field.size)

    def figure(self, vector: Vector, name: str) -> int:
        """Return one of the single numbers beside the step's own arrays; 0 if this sum has none."""
        return int(self.fields[name].ring.values(vector[name])[0]) if name in self.fields else 0

    def values(self, vector: Vector) -> Arrays:
        """Return what a sum of vectors stands for."""
        fields = {name: field for name, field in self.fields.items() if name != ZERO}
        return {n: (f.ring.values(vector[n]) * f.step).reshape(f.spec.shape) for n, f in fields.items()}

    def total(self, values: Arrays, devices: int, participants: int, server_round: int) -> Total:
        """Return the sum as an update takes it, or raise `BadPayloadError` if it is impossible."""
        for name, spec in self._step.up(1).items():
            if spec.ends_with:
                values = values | {
                    name: np.pad(values[name], ((0, spec.shape[0] - len(values[name])), (0, 0)))
                }
        if self._unit:
            return self._noisy_total(values, devices, participants, server_round)
        count = int(values[COUNT][0])
        specs = {name: _as_products(spec) for name, spec in self._step.up(max(count, 1)).items()}
        arrays = {
            name: np.rint(values[name]).astype(np.int64)
            if spec.dtype == "int"
            else values[name].astype(float)
            for name, spec in specs.items()
        }
        for name, spec in summed(specs, participants).items():
            spec.check(name, arrays[name])
        if not (
            0 <= values[HOLDERS][0] <= min(participants, count) and 0 <= values[CLIPPED][0] <= participants
        ):
            raise BadPayloadError("its counts of devices are impossible")
        figures = {name: float(values[FIGURE + name][0]) / count for name in self._step.diagnostics if count}
        return Total(arrays, count, max(int(values[HOLDERS][0]), 1), server_round, measures=figures)

    def _noisy_total(self, values: Arrays, devices: int, participants: int, server_round: int) -> Total:
        noise = {name: f.sigma * f.step * math.sqrt(devices) for name, f in self.fields.items()}
        is_whole = self._unit != "window"
        adders = devices if self._unit == "device" else participants
        units = adders if is_whole else values[COUNT][0] + SIGMAS * noise[COUNT]
        for name, array in values.items():
            field, slack = self.fields[name], SIGMAS * noise[name]
            low = 0 if field.spec.low >= 0 else -1
            most = units * (field.norm + field.step)
            ArraySpec(array.shape, "float64", low * most - slack, most + slack).check(name, array)
        arrays, spreads = {}, {}
        for name, spec in (self._step.up(1) | {COUNT: self.fields[COUNT].spec}).items():
            scale = NOMINAL_SAMPLES if is_whole and spec.is_per_sample else 1
            spreads[name] = scale * noise.get(name, 0)
            arrays[name] = _plausible(scale * values.get(name, np.zeros(spec.shape)), spec, spreads[name])
        count = max(int(arrays.pop(COUNT)[0]), 1)
        return Total(arrays, count, adders, server_round, noise=spreads)


def _as_one(each: Iterable[Arrays]) -> list[Arrays]:
    """Add up all of a device's participants, if it has any."""
    found: list[Arrays] = []
    for values in each:
        found = [{name: own + found[0][name] for name, own in values.items()} if found else values]
    return found


def _plausible(noisy: Array, spec: ArraySpec, sigma: float) -> Array:
    """Bring a noisy sum back to the type and the sign that its update expects."""
    if spec.low >= 0 and noisy.size == 1:  # something may be divided by it
        noisy = np.maximum(noisy, sigma)
    elif isinstance(spec, CountSpec):
        # The nearest counts with the same total. Only cutting off the negative ones would inflate it.
        falling = -np.sort(-noisy.ravel())
        levels = (falling.cumsum() - max(noisy.sum(), 0)) / np.arange(1, noisy.size + 1)
        noisy = (noisy - levels.max()).clip(0)
    elif spec.low >= 0:
        noisy = noisy.clip(0)
    return np.rint(noisy).astype(np.int64) if spec.dtype == "int" else noisy
