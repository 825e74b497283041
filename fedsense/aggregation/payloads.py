"""A step's arrays and a plain upload as Flower's records, and back again with checks."""

import io
import threading
from functools import lru_cache

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, MetricRecord, RecordDict

from common.arrays import Array, Arrays
from common.specs import BadPayloadError, Spec, check_names, checked
from common.steps import Upload
from fedsense.aggregation import bitplanes

NUM_EXAMPLES = "num-examples"
BITPLANES = "fedsense.bitplanes"
MIN_PACKED_ROW = 64
NPY_HEADER_BYTES = 128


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


_PARSING = threading.Lock()  # Python 3.11's `ast`, which reads the header, fails if two threads are in it


def _from_npy(data: bytes) -> Array:
    # Unlike np.load, this allocates no more than was sent, whatever the header claims.
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    with _PARSING:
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


def upload_content(upload: Upload) -> RecordDict:
    """Return the reply that carries an upload."""
    metrics = MetricRecord(
        {NUM_EXAMPLES: int(upload.count), **{k: float(v) for k, v in upload.diagnostics.items()}}
    )
    return RecordDict({"arrays": to_record(upload.arrays), "metrics": metrics})


def read_upload(
    content: RecordDict, spec: Spec, diagnostics: tuple[str, ...], most: int, least: int = 1
) -> Upload:
    """Check a reply from a device that declared `most` samples at the roll call."""
    arrays = read_arrays(content, spec)
    if list(content.metric_records) != ["metrics"]:
        raise BadPayloadError("it does not hold exactly one record of metrics")
    values = dict(content.metric_records["metrics"])
    count = values.pop(NUM_EXAMPLES, None)
    if not isinstance(count, int) or not least <= count <= most:
        raise BadPayloadError(f"it claims {count} samples, but the device has {most}")
    if set(values) != set(diagnostics):
        raise BadPayloadError(f"its metrics are not {sorted(diagnostics)}")
    figures = {}
    for name, value in values.items():
        if isinstance(value, list) or not abs(value) < 1e30:
            raise BadPayloadError(f"its {name} is {value}")
        figures[name] = float(value)
    return Upload(arrays, count, figures)
