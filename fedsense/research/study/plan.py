"""A study file, and the runs that it asks for."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from common.arrays import digest
from common.errors import FedsenseError, did_you_mean
from common.options import Overrides, given
from common.settings import FOLDS, Settings, read_yaml
from fedsense.config.resolve import default_of, with_defaults
from fedsense.registry import method_class

MAX_CELLS = 100_000
VARIANT = "variant"
OWN_KEYS = ("seed", "output-dir", "resume")  # the study sets these for each run

Values = Annotated[
    list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)
]
Layer = Annotated[dict[str, str | list[str]], BeforeValidator(lambda value: value or {})]
Seeds = Annotated[int, Field(ge=1, le=1000)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )


class Tuning(_Section):
    """How to choose settings on validation data. Every row tries the `starts`, and then `trials` more."""

    trials: int = Field(ge=1, le=1000)
    seeds: Seeds = 1
    settings: Layer = {}
    starts: list[Layer] = []
    own_starts: dict[str, list[Layer]] = {}  # in their place, for one row
    space: dict[str, Values] = {}
    extra_space: dict[str, dict[str, Values]] = {}  # for one row only, by its name


class StudyPlan(_Section):
    """The content of a study file. docs/research/studies.md describes each key."""

    title: str = "Study"
    settings: Layer = {}
    variants: dict[str, Layer] = {}
    grid: dict[str, Values] = {}
    seeds: Seeds = 3
    first_seed: int = Field(0, ge=0)
    folds: bool = False
    baseline: str | None = None
    goal: float | None = Field(None, gt=0, le=100)
    tune: Tuning | None = None
    _narrowed: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def narrowed(self) -> dict[str, str]:
        """The grid's axes that the command line has cut to one value, and any other seeds."""
        return self._narrowed

    def narrowed_to(self, values: dict[str, str]) -> "StudyPlan":
        """Return a part of the study. Its rows keep the split that they have in the whole."""
        shared = {
            k: v for k, v in arms(self)[-1].overrides.items() if k == "partition" and k not in self.grid
        }
        grid = self.grid | {key: [value] for key, value in values.items()}
        return self.model_copy(update={"settings": {**shared, **self.settings}, "grid": grid})

    @property
    def axes(self) -> dict[str, list[str]]:
        """Each axis's values. The first axis gives the rows that are compared; the rest, the conditions."""
        first = (
            {VARIANT: list(self.variants)}
            if self.variants
            else {k: v for k, v in self.grid.items() if k == "strategy"}
        )
        return (first | self.grid) or {"strategy": [str(self.settings.get("strategy", Settings().strategy))]}

    @property
    def rows(self) -> list[str]:
        """The names of the rows."""
        return next(iter(self.axes.values()))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        tune = self.tune or Tuning(trials=1)
        if any(len(own) != len(tune.starts) for own in tune.own_starts.values()):
            raise ValueError("each of own-starts must be as long as starts, so that rows get equal tries")
        for name in [self.baseline or self.rows[0], *tune.extra_space, *tune.own_starts]:
            if name not in self.rows:
                raise ValueError(f"'{name}' is none of the rows {', '.join(self.rows)}")
        size = self.seeds
        for key, values in self.axes.items():
            size *= len(values)
            if len(set(values)) < len(values):
                raise ValueError(f"the grid repeats a value of {key}")
        if size > MAX_CELLS:
            raise ValueError(f"it asks for {size:,} runs; the limit is {MAX_CELLS:,}")
        return self


def read_study(path: Path, overrides: Overrides) -> StudyPlan:
    """Read a study file. `overrides` replace its settings, and narrow a grid axis to one value."""
    content = read_yaml(path)
    own = {key: overrides[key] for key in ("seeds", "first-seed") if key in overrides}
    settings = {key: value for key, value in overrides.items() if key not in own}
    try:
        study = StudyPlan.model_validate({"title": path.stem, **content, **own})
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = [field.alias or "" for field in (StudyPlan.model_fields | Tuning.model_fields).values()]
            raise FedsenseError(
                f"{path}: '{place}' is not a key of a study.{did_you_mean(place, known)}"
            ) from None
        raise FedsenseError(f"{path}: {place} {problem['msg'].removeprefix('Value error, ')}.") from None
    if not content or not (study.settings or study.grid or study.variants or settings):
        raise FedsenseError(
            f"{path} is empty: a study needs settings, variants or a grid. See docs/research/studies.md."
        )
    narrowed = {key: settings.pop(key) for key in study.grid if key in settings}
    study = study.model_copy(update={"settings": study.settings | settings})
    layers: list[Overrides] = [study.settings, study.grid, *study.variants.values()]
    for layer in layers:
        if taken := [key for key in OWN_KEYS if key in given(layer)]:
            raise FedsenseError(
                f"{path}: a study sets {taken[0]} itself. Use seeds, first-seed and --output-dir."
            )
    study = study.narrowed_to(narrowed) if narrowed else study
    usual = {"seeds": StudyPlan.model_fields["seeds"].default, "first-seed": 0} | content
    study._narrowed = narrowed | {key: str(n) for key, n in own.items() if str(n) != str(usual[key])}
    return study


@dataclass(frozen=True)
class Arm:
    """One row under one condition: a point of the grid, to be run with several seeds."""

    row: str
    condition: str
    overrides: Overrides
    label: str  # the row's name, with its key unless that goes without saying
    own: Overrides  # what the row changes
    folds: bool = False

    def cell(self, seed: int, extra: Overrides) -> "Cell":
        """Return the run with this seed, and with `extra` laid over the arm's settings."""
        fold = {"holdout-fold": seed % FOLDS + 1} if self.folds else {}
        # Only `pooled` can cross-validate, and a table's rows must be scored on the same data.
        return Cell(with_defaults({"cross-validate": False, **self.overrides, **extra, **fold, "seed": seed}))


@dataclass(frozen=True)
class Cell:
    """One run. Equal settings give an equal name, so studies in one folder share their runs."""

    settings: Settings

    @property
    def name(self) -> str:
        """The name of the run's folder."""
        extra = self.settings.model_extra or {}
        chosen = self.settings.model_dump(
            mode="json", exclude_defaults=True, exclude={"cache_dir", "workers", *extra}
        )
        chosen |= {k.replace("-", "_"): v for k, v in extra.items() if v != default_of(k, self.settings)}
        return f"{self.settings.strategy}-seed{self.settings.seed}-{digest(chosen)[:12]}"


def arms(study: StudyPlan) -> list[Arm]:
    """Return the grid's points, grouped by condition. A wrong setting is refused here, before any run."""
    row_key, *condition_keys = study.axes
    found = []
    for values in itertools.product(*(study.axes[key] for key in condition_keys)):
        condition = dict(zip(condition_keys, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in condition.items())
        shared: dict[str, object] = {}
        for row in study.rows:
            own = study.variants[row] if row_key == VARIANT else {row_key: row}
            overrides = {**shared, **given(study.settings), **given(condition), **given(own)}
            settings = with_defaults(overrides)
            # Methods have different default partitions, but rows must share each seed's split.
            if "partition" not in method_class(settings.strategy).fixed and settings.dataset != "recordings":
                shared.setdefault("partition", settings.partition)
            found.append(
                Arm(
                    row,
                    label,
                    overrides,
                    row if row_key in (VARIANT, "strategy") else f"{row_key}={row}",
                    own,
                    study.folds,
                )
            )
    return found
