"""The settings that every run has. A method's own keys travel with them, for its `Options` to read."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import yaml
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainSerializer

from common import limits
from common.errors import FedsenseError
from common.names import fold, label_key
from common.options import Count, Location, Names, Options, Positive, Share, Weight, option, split_names
from common.sensors import Unit

FOLDS = 3
OFF = "off"
TABLE_KEY = "table-question"  # what `fedsense table` asks, as JSON
# Unlike `auto`, `off` also overrules an `init-model` that was trained with noise.
Epsilon = Annotated[
    Annotated[float, Field(ge=0.01, le=100)] | None,
    BeforeValidator(lambda value: None if str(value).lower() in (OFF, "none", "false") else value),
    PlainSerializer(lambda value: value or OFF, when_used="json"),
]


def _renamings(value: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(value, Mapping):
        value = list(value.items())
    pairs: dict[str, tuple[str, str]] = {}
    for each in value if isinstance(value, list | tuple) else split_names(value):
        old, new = each.rpartition(":")[::2] if isinstance(each, str) else each
        old, new = str(old).strip(), "" if new is None else str(new).strip()
        if not old or {",", ":"} & set(new):
            raise ValueError("write old:new for each class, with nothing after the colon to drop it")
        if pairs.setdefault(label_key(old), (old.replace(",", " "), new))[1] != new:
            raise ValueError(f"it gives '{old}' two names")
    return tuple(pairs.values())


def _units(value: object) -> tuple[str, ...]:
    words = tuple(re.sub(r"\^?[2²]", "2", fold(word)) for word in split_names(value))
    if not set(words) <= set(get_args(Unit)):
        raise ValueError(f"choose from {', '.join(get_args(Unit))}")
    return words


def seconds_in(duration: str) -> float:
    """Return the length of a time such as 90m or 1d12h."""
    units = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
    part, text = r"(\d+(?:\.\d+)?)(s|min|m|h|d)", duration.lower().replace(" ", "")
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("write a time with its unit, such as 30s, 90m, 24h or 7d")
    return sum(float(number) * units[unit] for number, unit in re.findall(part, text))


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it is not known. Write it like Europe/London or UTC") from None
    return name


def _duration(value: object) -> str | None:
    if value is None or str(value).lower() in (OFF, "none", "false", "0"):
        return None
    if not 0 < seconds_in(str(value)) <= limits.MAX_COLLECT_DAYS * 86_400:
        raise ValueError(f"it must be over 0 and at most {limits.MAX_COLLECT_DAYS}d")
    return str(value)


Duration = Annotated[str | None, BeforeValidator(_duration)]
LabelMap = Annotated[
    tuple[tuple[str, str], ...],
    BeforeValidator(_renamings),
    PlainSerializer(lambda pairs: ",".join(map(":".join, pairs)), when_used="json"),
]
Units = Annotated[Names, BeforeValidator(_units)]


class RunOptions(Options):
    """The run"""

    strategy: str = option(
        "fedrepa",
        "The [method](models.md#choose-a-method): `pooled`, `fedrepa` or `feduhd`",
    )
    preset: Literal["best", "paper"] = option(
        "best",
        "A set of defaults. `best` measures best, and `paper` is each method as published",
    )
    seed: int = option(0, "Decides the split, the start, sampling and batches", ge=0, lt=2**63)
    num_rounds: int = option(20, "Rounds of training", ge=1, le=100_000)
    fraction_train: float = option(1.0, "The share of devices that train in a round", gt=0, le=1)
    min_clients: Count | None = option(
        None,
        "The devices that a round needs. With fewer, the run stops and can be resumed",
        shown="half",
    )
    round_timeout: float = option(
        600.0,
        "Seconds to wait for a reply, for each of a device's participants",
        gt=0,
        le=86_400,
    )
    join_timeout: float = option(
        60.0, "Seconds to wait for nodes to connect: at the start, and when too few are left", ge=0, le=86_400
    )
    collect_for: Duration = option(
        None,
        "How long a fleet waits for [devices that are on at different "
        "hours](fleet.md#devices-that-are-on-at-different-hours), such as `24h`",
        shown="`off`",
    )
    evaluate_every: Count = option(5, "Rounds between evaluations")
    evaluate_on: Literal["test", "validation"] = option(
        "test",
        "`validation` drops the test side, and holds out a quarter of the training side: whole people if "
        "known, else the end of each class",
    )
    min_count: Count = option(
        1, "Classes and statistics of fewer samples [stay on the device](privacy.md#min-count)"
    )
    resume: bool = option(False, "[Continue](reference.md#resuming) the run in `output-dir`")
    init_model: Location | None = option(
        None, "A saved model or a run folder to [start from](models.md#continue-from-a-model)"
    )
    exclude_devices: Names = option((), "Devices that take no part")
    output_dir: Location | None = option(
        None, "The run's folder. It is never overwritten", shown="a new one in `runs/`"
    )
    cache_dir: Location | None = option(
        None, "Downloads, parsed files and encodings", shown="the user's cache folder"
    )
    threads: int = option(1, "Threads for each device. Another count may round differently", ge=1, le=256)
    workers: int | None = option(
        None,
        "Simulated devices that work at once. It does not change the result",
        shown="cores / `threads`",
        ge=1,
        le=1024,
    )
    accelerator: Literal["cpu", "cuda"] | None = option(None, "`cpu` or `cuda`", shown="CUDA if present")
    link_noise: Weight = option(
        0.0, "Gaussian noise on an upload, as a multiple of each array's root mean square"
    )
    bit_flips: float = option(0.0, "The chance that a bit of an upload is flipped", ge=0, le=0.5)
    packet_loss: float = option(
        0.0,
        "The chance that 256 values of an upload arrive as zeros",
        ge=0,
        le=1,
    )


class PrivacyOptions(Options):
    """Privacy"""

    secure_sum: bool = option(
        False,
        "The server [sees only totals](privacy.md#secure-sums) of at least three participants",
        shown="`true` on a real fleet; `false` in a simulation",
    )
    dp_epsilon: Epsilon = option(
        None,
        "Adds [noise](privacy.md#differential-privacy). A smaller value hides more",
        shown="`off`",
    )
    classes: Names = option(
        (),
        "The activities to learn. Any other label counts as none",
        shown="all labels",
    )
    dp_delta: float = option(1e-5, "The chance that the noise's guarantee fails", ge=1e-30, le=0.01)
    dp_unit: Literal["window", "participant", "device"] | None = option(
        None,
        "What the noise hides: any one `window`, or all data of a `participant` or of a whole `device`",
    )


class DataOptions(Options):
    """Data"""

    dataset: str = option(
        "watch",
        "One of the [data sets](#data-sets), or a [plug-in](plugins.md)",
        shown="what `data-dir` holds; else `watch`, or `recordings` on a real fleet",
    )
    data_dir: Location | None = option(
        None, "The folder of recordings. A real device uses its own", shown="the download"
    )
    partition: Literal["dirichlet", "balanced-dirichlet", "iid", "subject"] = option(
        "dirichlet",
        "How samples are dealt to clients: by class (`dirichlet`), at random (`iid`) or by person "
        "(`subject`). `recordings` ignores it",
        shown="`dirichlet`; `balanced-dirichlet` for clustering",
    )
    alpha: float = option(
        0.3,
        "The smaller it is, the fewer classes each client gets",
        ge=1e-3,
        le=1e6,
    )
    num_clients: int | None = option(
        None,
        "Simulated devices. With `recordings`, 1 puts all data on one",
        shown="10, or the number of people",
        ge=1,
        le=limits.MAX_DEVICES,
    )
    holdout_fold: int | None = option(
        None,
        "1, 2 or 3. In a simulation, hold out every third person or device, beginning with this one, in "
        "place of the usual test side",
        ge=1,
        le=FOLDS,
    )
    orientation: Literal["fixed", "any"] = option(
        "fixed",
        "`any` makes a model that does not care [how its sensor is worn](models.md#worn-any-way-round)",
    )
    triads: Names = option(
        (), "Each sensor's three channels in turn, an accelerometer's first", shown="found by name"
    )
    window: int = option(
        128,
        "Samples in a window. `uci-har` and `arrays` come already cut",
        shown="128; 256 for `pamap2`",
        ge=8,
        le=limits.MAX_WINDOW,
    )
    stride: Count | None = option(None, "Samples from one window's start to the next", shown="half a window")
    sample_rate: float | None = option(
        None,
        "The rate in Hz to which recordings are brought, or that of files without times",
        shown="the devices' median",
        ge=0.001,
        le=100_000,
    )
    features: Literal["provided", "computed"] = option(
        "provided",
        "For clustering: `computed` uses our features of UCI HAR's windows in place of its 561",
        shown="`provided`; `computed` in `best`",
    )
    scaling: Literal["none", "centre", "standardise", "balanced"] | None = option(
        None,
        "`balanced` for our window features, `centre` for features in one unit, else `standardise`; or "
        "`none`",
        shown="by the features",
    )
    image_encoder: Literal["resnet18", "dinov2-small"] = option(
        "resnet18",
        "For clustering images. Or `dinov2-small`, with the `dinov2` extra. Fetched from huggingface.co",
    )
    image_size: int | None = option(
        None,
        "Pixels that images are resized to for that encoder",
        shown="128; 224 for DINOv2",
        ge=28,
        le=1024,
    )
    encoder_weights: Location | None = option(None, "Your own weights file for that encoder")


class RecordingOptions(Options):
    """Recordings"""

    file_pattern: str | None = option(
        None,
        "[Says whose a file is](recordings.md#lay-out-the-files), with `{device}`, `{participant}`, "
        "`{label}`, `{sensor}` and `{recording}`. Other `{names}`, `*`, `?` and `**` match anything",
        shown="`{device}/**`",
    )
    logger: str | None = option(
        None,
        "One of the [loggers](recordings.md#loggers), or `none`",
        shown="recognised",
    )
    skip_rows: int = option(0, "Lines above the table to pass over", ge=0, le=1_000_000)
    channels: Names = option(
        (),
        "The columns to use. With several sensors, `acc_x` means one's and `x` each one's",
        shown="all sensor columns",
    )
    columns: Names = option((), "The names of the columns, in order, for files with no header")
    time_column: str | None = option(None, "A column's name, or `none`", shown="found by name")
    label_column: str | None = option(None, "A column's name, or `none`", shown="found by name")
    sensor_column: str | None = option(
        None, "The column that names each row's sensor, or `none`", shown="found by name"
    )
    label_file: Annotated[str, BeforeValidator(str)] | None = option(
        None,
        "A further [table of labels](recordings.md#labels-in-another-file), a pattern for several, or "
        "`none`. A real device looks only in its own folder",
        shown="found by content",
    )
    label_columns: Names = option(
        (),
        "The columns of a table of labels that has no header. Also `duration`, `first-row`, `last-row`, "
        "`device` and `recording`",
        shown="`start,end,label`",
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = option(
        None, "`s`, `ms`, `us` or `ns`", shown="found from the name or the steps"
    )
    date_order: Literal["day-first", "month-first", "year-first"] | None = option(
        None, "`day-first`, `month-first` or `year-first`, for dates such as 01/02/2024 or 24-03-14"
    )
    timezone: Annotated[str, AfterValidator(_zone)] | None = option(
        None,
        "The wearers' [time zone](recordings.md#time-zones), such as `Europe/London`",
        shown="what the files state",
    )
    placement: Literal["wrist", "hip", "thigh", "other"] | None = option(
        None,
        "[Where the sensor is worn](diary.md#where-the-sensor-is-worn): `wrist`, `hip`, `thigh` or `other`",
        shown="what the files state",
    )
    encoding: str = option(
        "utf-8-sig", "The files' text encoding, such as `cp1252` or `utf-16`", shown="UTF-8"
    )
    max_gap: Positive = option(0.5, "Seconds. A hole up to this long is filled in, and a longer one is a gap")
    label_map: LabelMap = option(
        (), "[Renames, merges or drops classes](recordings.md#rename-merge-and-drop-classes): `a:b,c:`"
    )
    units: Units = option(
        (),
        "What to [convert](recordings.md#mixed-hardware) to: `g`, `m/s2`, `mg` or `g/64`; `rad/s` or "
        "`deg/s`; `with-gravity` or `no-gravity`. `as-recorded` converts nothing else",
        shown="those of most devices",
    )
    cross_validate: bool = option(
        False,
        "Learn from all the data, and [score each person](models.md#how-a-run-is-scored) with a model of the "
        "others",
        shown="`true` for `pooled`, unless you hold out data yourself",
    )
    holdout_fraction: Share = option(
        0.2, "The share of each person's time in each activity that is kept for scoring"
    )
    holdout_devices: Names = option((), "Devices or participants that are scored, and not learnt from")


class Settings(RecordingOptions, DataOptions, PrivacyOptions, RunOptions):
    """A run's settings.

    Any other key is kept as it is: `fedsense.config.resolve` checks it with its owner.
    """

    model_config = ConfigDict(extra="allow")

    @property
    def hop(self) -> int:
        """Samples from one window's start to the next: `stride`, or half a window."""
        return self.stride or self.window // 2

    @property
    def is_private(self) -> bool:
        """Whether the server must learn no single device's numbers."""
        return bool(self.secure_sum or self.dp_epsilon or self.dp_unit)

    @property
    def is_table(self) -> bool:
        return TABLE_KEY in (self.model_extra or ())

    def excludes(self, device: str | None) -> bool:
        """Return whether `exclude-devices` names a device."""
        return device is not None and fold(device) in map(fold, self.exclude_devices)

    def replace(self, **changes: object) -> "Settings":
        """Return a checked copy with some values changed."""
        values = self.model_dump(by_alias=True)
        return self.parse(values | {key.replace("_", "-"): value for key, value in changes.items()})


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping with every scalar as text, so that `off` and `007` stay as typed."""
    try:
        content = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader)
    except OSError as error:
        raise FedsenseError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise FedsenseError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise FedsenseError(f"{path} must hold lines such as 'strategy: feduhd'.")
    return content or {}
