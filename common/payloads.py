"""The messages between server and devices, each written and read in one place.

A request holds the global `arrays`, the strategy's `config`, a `briefing` that all devices share
and an `envelope` of the device's own. A reply holds one `ArrayRecord` and one `MetricRecord`, as
Flower's stock strategies demand.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np
import safetensors.numpy
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict
from pydantic import ValidationError

from common import bitplanes
from common.arrays import Array, Arrays
from common.federation import DeviceProfile, Federation
from common.settings import Settings, parse_settings
from common.specs import ArraySpec, BadPayloadError, Spec, check_names, checked
from common.store import tensor_file

ROLL_CALL = "query.roll_call"
CALIBRATE = "query.calibrate"
INSTALL = "query.install"
NUM_EXAMPLES = "num-examples"
BITPLANES = "fedsense.bitplanes"
MIN_PACKED_ROW = 64
NPY_HEADER_BYTES = 128
MAX_BRIEFING_BYTES = 2**20
MAX_REASON_LENGTH = 1000
REFUSAL_CODE = 1000  # clear of Flower's own error codes

Metrics = dict[str, float]

# The round loop and then the strategy read each reply, and simulated devices all read one request.
_UNPACKED: WeakValueDictionary[tuple[bytes, int, int], Array] = WeakValueDictionary()


def _wrap(array: Array) -> FlowerArray:
    if array.dtype.kind == "i" and array.ndim == 2 and array.shape[1] >= MIN_PACKED_ROW and len(array):
        return FlowerArray(dtype="int64", shape=array.shape, stype=BITPLANES, data=bitplanes.pack(array))
    return FlowerArray(np.asarray(array))


def _unwrap(array: FlowerArray) -> Array:
    if array.stype != BITPLANES:
        return array.numpy()
    rows, length = array.shape
    key = array.data, rows, length
    if (table := _UNPACKED.get(key)) is None:
        table = bitplanes.unpack(array.data, (rows, length))
        table.flags.writeable = False
        _UNPACKED[key] = table
    return table


def to_record(arrays: Arrays) -> ArrayRecord:
    """Wrap arrays for Flower. Tables of integers are packed, without loss."""
    return ArrayRecord({name: _wrap(array) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    """Unwrap arrays that are known to be sound."""
    return {name: _unwrap(array) for name, array in record.items()}


def read_arrays(content: RecordDict, spec: Spec) -> Arrays:
    """Unwrap a message's arrays, refusing oversized ones before they are decoded."""
    if list(content.array_records) != ["arrays"]:
        raise BadPayloadError("it does not hold exactly one record of arrays")
    record = content.array_records["arrays"]
    check_names(record, spec)
    for name, array in record.items():
        if len(array.data) > spec[name].max_bytes:
            raise BadPayloadError(f"'{name}' is too large for shape {spec[name].shape}")
        if array.stype == BITPLANES:
            spec[name].check_shape(name, tuple(array.shape))
    try:
        arrays = from_record(record)
    except (ValueError, TypeError, EOFError, MemoryError):
        raise BadPayloadError("its arrays cannot be decoded") from None
    return checked(arrays, spec)


def array_bytes(content: RecordDict) -> int:
    """Return the bytes of array data in a message, without framing."""
    arrays = (array for record in content.array_records.values() for array in record.values())
    # From the bytes themselves, since a sender's word on shape and type may be false.
    return sum(len(array.data) - (0 if array.stype == BITPLANES else NPY_HEADER_BYTES) for array in arrays)


def as_scalar(arrays: Arrays) -> bytes:
    """Serialise arrays for `NumPyClient.evaluate` and `get_properties`, which return only scalars."""
    return safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()})


def from_scalar(value: object) -> Arrays:
    """Undo `as_scalar`."""
    assert isinstance(value, bytes)
    return safetensors.numpy.load(value)


@dataclass(frozen=True, eq=False)
class Briefing:
    """What every request tells a device, so that it needs no memory of earlier ones."""

    run_id: str
    settings: Settings
    federation: Federation | None = None  # unknown until the first roll call ends

    def to_record(self) -> ConfigRecord:
        scaling, layout = self.federation.parts() if self.federation else ({}, None)
        document = {"run-id": self.run_id, "settings": self.settings.flat(), "layout": layout}
        return ConfigRecord({"packed": tensor_file.pack("briefing", scaling, document)})

    @staticmethod
    def read(content: RecordDict) -> "Briefing":
        packed = content.config_records["briefing"]["packed"]
        if not isinstance(packed, bytes) or len(packed) > MAX_BRIEFING_BYTES:
            raise BadPayloadError("the briefing is too large")
        return _unpack_briefing(packed)


@lru_cache(maxsize=2)
def _unpack_briefing(packed: bytes) -> Briefing:
    scaling, document = tensor_file.unpack("briefing", packed, "The server's message")
    federation = Federation.from_parts(scaling, document["layout"]) if document["layout"] else None
    return Briefing(document["run-id"], parse_settings(document["settings"]), federation)


@dataclass(frozen=True)
class Envelope:
    """The part of a request that differs by device."""

    server_round: int
    accepted_round: int
    split_digest: str  # from the roll call, so that the device notices when its data changes

    def to_record(self) -> ConfigRecord:
        return ConfigRecord(
            {"round": self.server_round, "accepted": self.accepted_round, "split": self.split_digest}
        )

    @classmethod
    def read(cls, content: RecordDict) -> "Envelope":
        record = content.config_records["envelope"]
        return cls(int(str(record["round"])), int(str(record["accepted"])), str(record["split"]))


@dataclass(frozen=True)
class Upload:
    """A device's reply to a request to train, calibrate or evaluate."""

    arrays: Arrays
    count: int
    metrics: Metrics

    def to_content(self) -> RecordDict:
        metrics = MetricRecord({NUM_EXAMPLES: self.count, **self.metrics})
        return RecordDict({"arrays": to_record(self.arrays), "metrics": metrics})

    @classmethod
    def read(cls, content: RecordDict, spec: Spec, metric_names: set[str], most: int) -> "Upload":
        """Check a reply from a device that declared `most` samples at the roll call."""
        arrays = read_arrays(content, spec)
        if list(content.metric_records) != ["metrics"]:
            raise BadPayloadError("it does not hold exactly one record of metrics")
        values = dict(content.metric_records["metrics"])
        count = values.pop(NUM_EXAMPLES, None)
        if not isinstance(count, int) or not 1 <= count <= most:
            raise BadPayloadError(f"it claims {count} samples, but the device has {most}")
        if set(values) != metric_names:
            raise BadPayloadError(f"its metrics are not {sorted(metric_names)}")
        metrics = {}
        for name, value in values.items():
            if isinstance(value, list) or not abs(value) < 1e30:
                raise BadPayloadError(f"its {name} is {value}")
            metrics[name] = float(value)
        return cls(arrays, count, metrics)


@dataclass(frozen=True)
class Receipt:
    """What a device adds to an upload for the run's books."""

    cpu_seconds: float = 0.0
    state_was_lost: bool = False

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"cpu-seconds": self.cpu_seconds, "state-was-lost": self.state_was_lost})

    @classmethod
    def read(cls, content: RecordDict) -> "Receipt":
        record = content.config_records.get("receipt", ConfigRecord())
        seconds = record.get("cpu-seconds")
        is_sane = isinstance(seconds, float) and 0 <= seconds < 1e7
        return cls(float(str(seconds)) if is_sane else 0.0, record.get("state-was-lost") is True)


@dataclass(frozen=True)
class Refusal:
    """Why there is no reply to use. `device` is the name that the node gave, if it gave one."""

    reason: str
    device: str | None = None

    def to_error(self) -> Error:
        return Error(REFUSAL_CODE, json.dumps([self.reason, self.device]))

    @classmethod
    def from_error(cls, error: Error) -> "Refusal":
        reason, device = error.reason or "it failed", None
        if error.code == REFUSAL_CODE:
            with suppress(ValueError, TypeError):
                reason, device = json.loads(reason)
        return cls(_printable(reason), _printable(device) if device else None)


def _printable(text: object) -> str:
    """Make a node's words safe for one line of a log."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:MAX_REASON_LENGTH])


@dataclass(frozen=True)
class RollCallAnswer:
    """A device's profile, and the sums over its training samples of values and squared values."""

    profile: DeviceProfile
    sums: Array
    squares: Array

    def to_content(self) -> RecordDict:
        return RecordDict(
            {
                "arrays": to_record({"sums": self.sums, "squares": self.squares}),
                "profile": ConfigRecord({"json": self.profile.model_dump_json()}),
            }
        )

    @classmethod
    def read(cls, content: RecordDict) -> "RollCallAnswer":
        try:
            profile = DeviceProfile.model_validate_json(str(content.config_records["profile"]["json"]))
        except KeyError:
            raise BadPayloadError("it holds no profile") from None
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise BadPayloadError(f"its profile is not valid: {place} {problem['msg']}") from None
        shape = (profile.layout.scaled_count,)
        spec = {
            "sums": ArraySpec(shape, "float64", -1e40, 1e40),
            "squares": ArraySpec(shape, "float64", 0, 1e70),
        }
        return cls(profile, **read_arrays(content, spec))
