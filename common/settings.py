"""Every setting of a run, typed, under flat kebab-case keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
)

from common import limits
from common.data.recordings import loggers
from common.errors import FedsenseError, did_you_mean, not_a_choice

AUTO = "auto"
Scalar = bool | int | float | str
Overrides = Mapping[str, Any]


def _split_names(value: object) -> object:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(name for part in parts if (name := str(part).strip()))


def _wire_bits(bits: int) -> int:
    if bits and not 2 <= bits <= 8:
        raise ValueError("it must be from 2 to 8, or 0 for exact sums")
    return bits


def _logger(spelling: str) -> str:
    if name := loggers.choice_of(spelling):
        return name
    raise not_a_choice("logger", spelling, loggers.CHOICES[:-1])


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names), PlainSerializer(",".join)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    """A run's settings. A method, preset or data set may replace the defaults given here.

    `None` means that the value is still `auto`: the data or the devices decide it.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    # The run
    strategy: str = "fedrepa"
    preset: Literal["best", "paper"] = "best"
    seed: int = Field(default=0, ge=0, lt=2**63)
    num_rounds: int = Field(default=20, ge=1, le=100_000)
    fraction_train: float = Field(default=1.0, gt=0, le=1)
    min_clients: Count | None = None
    round_timeout: float = Field(default=600.0, gt=0, le=86_400)
    join_timeout: float = Field(default=60.0, ge=0, le=86_400)
    evaluate_every: Count = 5
    evaluate_on: Literal["test", "validation"] = "test"
    min_count: Count = 1
    resume: bool = False
    output_dir: Location | None = None
    cache_dir: Location | None = None
    threads: int = Field(default=1, ge=1, le=256)
    workers: int | None = Field(default=None, ge=1, le=1024)
    accelerator: Literal["cpu", "cuda"] | None = None

    # Data
    dataset: str = "watch"
    data_dir: Location | None = None
    partition: Literal["dirichlet", "balanced-dirichlet", "iid", "subject"] = "dirichlet"
    alpha: float = Field(default=0.3, ge=1e-3, le=1e6)
    num_clients: int | None = Field(default=None, ge=1, le=limits.MAX_DEVICES)
    window: int = Field(default=128, ge=8, le=limits.MAX_WINDOW)
    stride: Count | None = None
    sample_rate: float | None = Field(default=None, gt=0, le=100_000)

    # Recordings
    file_pattern: str | None = None
    channels: Names = ()
    columns: Names = ()
    time_column: str | None = None
    label_column: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    encoding: str = "utf-8-sig"
    logger: Annotated[str, AfterValidator(_logger)] | None = None
    skip_rows: int = Field(default=0, ge=0, le=1_000_000)
    sensor_column: str | None = None
    label_file: Annotated[str, BeforeValidator(str)] | None = None
    label_columns: Names = ()
    max_gap: Positive = 0.5
    holdout_fraction: Share = 0.2
    holdout_devices: Names = ()

    # Local training, for every method with a network
    network: Literal["sensor-cnn", "sensor-views", "mlp", "simple-cnn", "resnet18"] | None = None
    local_epochs: Count = 1
    batch_size: Count = 32
    learning_rate: Positive = 0.01
    momentum: Share = 0.9
    weight_decay: Weight = 0.0
    clip_norm: Weight = 10.0
    pooled_head: bool = False
    head_shrinkage: float = Field(default=0.05, gt=0, le=1)
    logit_adjustment: bool = False
    prototype_samples: Count = 64
    augment: Weight = 0.0

    # FedREPA
    relation_loss: bool = True
    contrast_loss: bool = True
    trust: bool = True
    trust_aggregation: bool = True
    sam: Literal["off", "head", "encoder"] = "head"
    sam_rho: Weight = 0.05
    lambda_rel: Weight = 1.0
    lambda_proto: Weight = 1.0
    relation_temperature: Positive = 0.5
    contrast_temperature: Positive = 0.2
    cache_momentum: Share = 0.9
    trust_floor: float = Field(default=0.2, gt=0, le=1)
    trust_support: Weight = 10.0
    trust_coverage: Weight = 0.0
    beta: Weight = 1.0
    deviation_scale: Weight = 1.0

    # FedUHD
    num_clusters: Annotated[int, Field(ge=1, le=limits.MAX_CLUSTERS)] | Literal["adaptive"] = 12
    start_factor: int = Field(default=4, ge=1, le=16)
    cluster_price: float | None = Field(default=None, gt=0, lt=1)
    revive: bool = False
    wire_bits: Annotated[int, AfterValidator(_wire_bits)] = 0
    dimension: int = Field(default=1000, ge=8, le=limits.MAX_DIMENSION)
    features: Literal["provided", "computed"] = "provided"
    scaling: Literal["none", "centre", "standardise", "balanced"] | None = None
    anchor: Weight = 0.0
    device_prior: Weight | None = None
    local_steps: Count = 10
    removal: Literal["off", "last-assignment", "nearest-global"] = "last-assignment"
    neighbours: Count = 16
    neighbours_growth: Weight = 0.0
    min_neighbours: Count = 1
    unknown_quantile: Share = 0.001
    image_encoder: Literal["resnet18", "dinov2-small"] = "resnet18"
    image_size: int | None = Field(default=None, ge=28, le=1024)
    encoder_weights: Location | None = None

    # Rivals
    proximal_mu: Weight = 0.01
    server_learning_rate: Positive = 0.01
    dyn_alpha: Positive = 0.01
    moon_mu: Weight = 1.0
    prototype_weight: Weight = 1.0
    calibration_tau: Weight = 1.0
    gps_rho: Weight = 0.5
    num_malicious: int = Field(default=0, ge=0)
    corruption: Share = 0.5

    # The simulated noisy link
    link_noise: Weight = 0.0
    packet_loss: float = Field(default=0.0, ge=0, le=1)

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or the most that there may be if it adapts."""
        return limits.MAX_ADAPTIVE_CLUSTERS if self.num_clusters == "adaptive" else self.num_clusters

    @property
    def hop(self) -> int:
        """Samples from one window's start to the next: `stride`, or half a window."""
        return self.stride or self.window // 2

    def flat(self) -> dict[str, Scalar]:
        """Return the settings as scalars under their kebab-case keys."""
        values = self.model_dump(mode="json", by_alias=True)
        return {key: AUTO if value is None else value for key, value in values.items()}

    def replace(self, **changes: object) -> "Settings":
        """Return a copy with some fields changed."""
        return self.model_copy(update=changes)


KEYS = tuple(name.replace("_", "-") for name in Settings.model_fields)


def given(overrides: Overrides) -> dict[str, Any]:
    """Return the overrides that are not `auto`, under kebab-case keys. Refuse unknown keys."""
    chosen = {}
    for spelling, value in overrides.items():
        key = str(spelling).replace("_", "-")
        if key not in KEYS:
            raise FedsenseError(f"'{spelling}' is not a setting.{did_you_mean(key, KEYS)}")
        if value is not None and not (isinstance(value, str) and value in (AUTO, "")):
            chosen[key] = value
    return chosen


def parse_settings(overrides: Overrides) -> Settings:
    """Check `overrides` and lay them over the defaults."""
    try:
        return Settings.model_validate(given(overrides))
    except ValidationError as error:
        problem = error.errors()[0]
        key, value = str(problem["loc"][0]), problem["input"]
        if problem["type"] == "literal_error":
            raise not_a_choice(key, value, _choices(key)) from None
        raise FedsenseError(
            f"{key}={value} is not valid: {problem['msg'].lower().removeprefix('value error, ')}."
        ) from None


def _choices(key: str) -> list[str]:
    options = get_args(Settings.model_fields[key.replace("-", "_")].annotation)
    return [
        word for option in options for word in ([option] if isinstance(option, str) else get_args(option))
    ]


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
