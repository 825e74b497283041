"""What every message holds beside a sum's own part, each written and read in one place.

A request has the `run-config` that all devices share, and a `step-config` of the device's own. A reply has
its `device-metrics`.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from flwr.app import ConfigRecord, Error, RecordDict
from pydantic import ValidationError

from common.agreement import Agreement, DeviceProfile
from common.device_data import Part
from common.settings import Settings
from common.specs import BadPayloadError
from common.store import tensor_file

ROLL_CALL = "query.roll_call"
INSTALL = "query.install"
MAX_CONFIG_BYTES = 2**20
MAX_REASON_LENGTH = 1000
REFUSAL_CODE = 1000  # clear of Flower's own error codes
DATA_CHANGED = "its data has changed since the roll call."


@dataclass(frozen=True, eq=False)
class RunConfig:
    """What every request tells a device, so that it needs no memory of earlier ones."""

    run_id: str
    settings: Settings
    federation: Agreement | None = None  # unknown until the first roll call ends
    # By device, the receipt of the windows that `init-model` has summed. See `fedsense.store.receipts`.
    counted: Mapping[str, str] = field(default_factory=dict)

    def to_record(self) -> ConfigRecord:
        scaling, layout = self.federation.parts() if self.federation else ({}, None)
        document = {"run-id": self.run_id, "settings": self.settings.flat(), "layout": layout}
        document |= {"counted": dict(self.counted)} if self.counted else {}
        return ConfigRecord({"packed": tensor_file.pack("run-config", scaling, document)})

    @staticmethod
    def read(content: RecordDict) -> "RunConfig":
        packed = content.config_records["run-config"]["packed"]
        if not isinstance(packed, bytes) or len(packed) > MAX_CONFIG_BYTES:
            raise BadPayloadError("the run's config is too large")
        return _unpack_config(packed)


@lru_cache(maxsize=2)
def _unpack_config(packed: bytes) -> RunConfig:
    scaling, document = tensor_file.unpack("run-config", packed, "The server's message")
    federation = Agreement.from_parts(scaling, document["layout"]) if document["layout"] else None
    return RunConfig(
        document["run-id"], Settings.parse(document["settings"]), federation, document.get("counted", {})
    )


@dataclass(frozen=True)
class StepConfig:
    """Which of its phase's steps a request is for, and what differs by device."""

    server_round: int
    index: int = 0
    is_last: bool = False
    accepted_round: int = 0
    split_digest: str = ""  # from the roll call, so that the device notices when its data changes
    part: Part = "all"
    fold: int = 0  # tells the server's sums apart, and is not sent
    units: tuple[int, ...] | None = None  # those of a site that take part, if not all do
    checks_files: bool = False  # a resumed run that waits has held no new roll call

    @property
    def place(self) -> dict[str, object]:
        """What is the same for all devices. A waiting run's files are named by it."""
        return {key: value for key, value in vars(self).items() if key not in ("units", "checks_files")}

    def to_record(self) -> ConfigRecord:
        return ConfigRecord(
            {
                "round": self.server_round,
                "index": self.index,
                "is-last": self.is_last,
                "accepted": self.accepted_round,
                "split": self.split_digest,
                "part": self.part,
                "checks-files": self.checks_files,
                **({} if self.units is None else {"units": list(self.units)}),
            }
        )

    @classmethod
    def read(cls, content: RecordDict) -> "StepConfig":
        record = content.config_records["step-config"]
        return cls(
            server_round=int(str(record["round"])),
            index=int(str(record["index"])),
            is_last=record["is-last"] is True,
            accepted_round=int(str(record["accepted"])),
            split_digest=str(record["split"]),
            part=cast(Part, record["part"]),
            units=tuple(cast(list[int], record["units"])) if "units" in record else None,
            checks_files=record["checks-files"] is True,
        )


@dataclass(frozen=True)
class DeviceMetrics:
    """What a device adds to an upload for the run's metrics."""

    cpu_seconds: float = 0.0
    state_was_lost: bool = False

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"cpu-seconds": self.cpu_seconds, "state-was-lost": self.state_was_lost})

    @classmethod
    def read(cls, content: RecordDict) -> "DeviceMetrics":
        record = content.config_records.get("device-metrics", ConfigRecord())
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
