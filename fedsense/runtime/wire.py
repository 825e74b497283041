"""The messages between server and devices, each written and read in one place.

A request holds a step's `arrays`, a `briefing` that all devices share and an `envelope` of the device's own.
A reply holds `arrays`, `metrics` with the count and the diagnostics, and a `receipt`.
"""

import io
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict
from pydantic import ValidationError

from common.arrays import Array, Arrays
from common.federation import DeviceProfile, Federation
from common.settings import Settings
from common.specs import BadPayloadError, Spec, check_names, checked
from common.steps import Upload
from common.store import tensor_file
from fedsense.runtime import bitplanes
from strategies.base import NUM_EXAMPLES

ROLL_CALL = "query.roll_call"
INSTALL = "query.install"
BITPLANES = "fedsense.bitplanes"
MIN_PACKED_ROW = 64
NPY_HEADER_BYTES = 128
MAX_BRIEFING_BYTES = 2**20
MAX_REASON_LENGTH = 1000
REFUSAL_CODE = 1000  # clear of Flower's own error codes


def _wrap(array: Array) -> FlowerArray:
    if array.dtype.kind == "i" and array.ndim == 2 and array.shape[1] >= MIN_PACKED_ROW and len(array):
        return FlowerArray(dtype="int64", shape=array.shape, stype=BITPLANES, data=bitplanes.pack(array))
    return FlowerArray(np.asarray(array))


# Simulated devices all read one request, so it is worth unpacking once.
@lru_cache(maxsize=1)
def unpack_shared(data: bytes, shape: tuple[int, int]) -> Array:
    """Return a table that nobody may write to."""
    table = bitplanes.unpack(data, shape)
    table.flags.writeable = False
    return table


def to_record(arrays: Arrays) -> ArrayRecord:
    """Wrap arrays for Flower. Tables of integers are packed, without loss."""
    return ArrayRecord({name: _wrap(array) for name, array in arrays.items()})


def _from_npy(data: bytes) -> Array:
    # Unlike np.load, this allocates no more than was sent, whatever the header claims.
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return (
        np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C").copy()
    )


def read_arrays(content: RecordDict, spec: Spec, *, is_shared: bool = False) -> Arrays:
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
    unpack = unpack_shared if is_shared else bitplanes.unpack
    try:
        arrays = {
            name: unpack(a.data, (a.shape[0], a.shape[1])) if a.stype == BITPLANES else _from_npy(a.data)
            for name, a in record.items()
        }
    except (ValueError, TypeError, EOFError, IndexError):
        raise BadPayloadError("its arrays cannot be decoded") from None
    return checked(arrays, spec)


def array_bytes(content: RecordDict) -> int:
    """Return the bytes of array data in a message, without framing."""
    arrays = (array for record in content.array_records.values() for array in record.values())
    # From the bytes themselves, since a sender's word on shape and type may be false.
    return sum(len(array.data) - (0 if array.stype == BITPLANES else NPY_HEADER_BYTES) for array in arrays)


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
    return Briefing(document["run-id"], Settings.parse(document["settings"]), federation)


@dataclass(frozen=True)
class Envelope:
    """Which of its phase's steps a request is for, and what differs by device."""

    server_round: int
    index: int = 0
    is_last: bool = False
    accepted_round: int = 0
    split_digest: str = ""  # from the roll call, so that the device notices when its data changes

    def to_record(self) -> ConfigRecord:
        return ConfigRecord(
            {
                "round": self.server_round,
                "index": self.index,
                "is-last": self.is_last,
                "accepted": self.accepted_round,
                "split": self.split_digest,
            }
        )

    @classmethod
    def read(cls, content: RecordDict) -> "Envelope":
        record = content.config_records["envelope"]
        server_round, index, accepted = (int(str(record[key])) for key in ("round", "index", "accepted"))
        return cls(server_round, index, record["is-last"] is True, accepted, str(record["split"]))


def upload_content(upload: Upload) -> RecordDict:
    """Return the reply that carries an upload."""
    metrics = MetricRecord(
        {NUM_EXAMPLES: int(upload.count), **{k: float(v) for k, v in upload.diagnostics.items()}}
    )
    return RecordDict({"arrays": to_record(upload.arrays), "metrics": metrics})


def read_upload(content: RecordDict, spec: Spec, diagnostics: tuple[str, ...], most: int) -> Upload:
    """Check a reply from a device that declared `most` samples at the roll call."""
    arrays = read_arrays(content, spec)
    if list(content.metric_records) != ["metrics"]:
        raise BadPayloadError("it does not hold exactly one record of metrics")
    values = dict(content.metric_records["metrics"])
    count = values.pop(NUM_EXAMPLES, None)
    if not isinstance(count, int) or not 1 <= count <= most:
        raise BadPayloadError(f"it claims {count} samples, but the device has {most}")
    if set(values) != set(diagnostics):
        raise BadPayloadError(f"its metrics are not {sorted(diagnostics)}")
    figures = {}
    for name, value in values.items():
        if isinstance(value, list) or not abs(value) < 1e30:
            raise BadPayloadError(f"its {name} is {value}")
        figures[name] = float(value)
    return Upload(arrays, count, figures)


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


def profile_content(profile: DeviceProfile) -> RecordDict:
    """Return the answer to the roll call."""
    return RecordDict({"profile": ConfigRecord({"json": profile.model_dump_json()})})


def read_profile(content: RecordDict) -> DeviceProfile:
    """Undo `profile_content`, with checks."""
    try:
        return DeviceProfile.model_validate_json(str(content.config_records["profile"]["json"]))
    except KeyError:
        raise BadPayloadError("it holds no profile") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise BadPayloadError(f"its profile is not valid: {place} {problem['msg']}") from None
