"""Arrays that stay the same from round to round. A device keeps them, and then gets only their names."""

from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from common.arrays import Arrays, digest
from common.steps import Step
from common.store import tensor_file
from fedsense.aggregation.payloads import read_arrays, to_record

RECORD = "lasting"


def lasting_of(step: Step, sent: Arrays) -> Arrays:
    return {name: sent[name] for name, spec in step.down().items() if spec.lasts}


def without_lasting(content: RecordDict, lasting: Arrays, mark: str) -> RecordDict:
    """Return a request for a device that has the arrays of this `mark`."""
    others = {name: array for name, array in content.array_records["arrays"].items() if name not in lasting}
    return RecordDict({**content, "arrays": ArrayRecord(others), RECORD: ConfigRecord({"mark": mark})})


def mark_of(lasting: Arrays) -> str:
    return digest(*(array.astype(float) for array in lasting.values()))[:16]


def with_lasting(content: RecordDict, step: Step, folder: Path) -> RecordDict:
    """On a device: return a whole request, and keep what lasts of it."""
    if RECORD in content:
        name = digest(content.config_records[RECORD]["mark"])[:16]
        kept = to_record(tensor_file.load(folder / f"lasting-{name}.safetensors", "lasting arrays")[0])
        return RecordDict({**content, "arrays": ArrayRecord({**content.array_records["arrays"], **kept})})
    if any(spec.lasts for spec in step.down().values()):
        lasting = lasting_of(step, read_arrays(content, step.down(), is_shared=True))
        path = folder / f"lasting-{digest(mark_of(lasting))[:16]}.safetensors"
        if not path.exists():
            tensor_file.save(path, "lasting arrays", lasting, {})
    return content
