"""Declaring settings, with their help texts. Keys are flat and kebab-case, whoever owns them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
)

from common.errors import FedsenseError, not_a_choice

AUTO = "auto"
Scalar = bool | int | float | str
Overrides = Mapping[str, Any]


def split_names(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(name for part in parts if (name := str(part).strip()))


Names = Annotated[tuple[str, ...], BeforeValidator(split_names), PlainSerializer(",".join, when_used="json")]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]


def option(default: object, help: str, shown: str | None = None, **bounds: Any) -> Any:
    """Declare a key. `shown` words a default that depends on something; `bounds` are ge, gt, le and lt."""
    return Field(default, description=help, title=shown, **bounds)


def given(overrides: Overrides) -> dict[str, Any]:
    """Return the overrides that are not `auto`, under kebab-case keys."""
    return {
        str(key).replace("_", "-"): value
        for key, value in overrides.items()
        if value is not None and not (isinstance(value, str) and value in (AUTO, ""))
    }


class Options(BaseModel):
    """Some keys. `None` means that a value is still `auto`: the data or the devices decide it."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.replace("_", "-"),
        defer_build=True,  # a device's process lives for one message, and needs few of these classes
    )

    @classmethod
    def own_keys(cls) -> tuple[str, ...]:
        return tuple(name.replace("_", "-") for name in cls.model_fields)

    @classmethod
    def parse(cls, overrides: Overrides) -> Self:
        """Check those of `overrides` that are this class's, and lay them over its defaults."""
        try:
            return cls.model_validate(given(overrides))
        except ValidationError as error:
            problem = error.errors()[0]
            key, value = str(next(iter(problem["loc"]), "settings")), problem["input"]
            if problem["type"] == "literal_error":
                kinds = get_args(cls.model_fields[key.replace("-", "_")].annotation)
                words = [w for kind in kinds for w in ([kind] if isinstance(kind, str) else get_args(kind))]
                raise not_a_choice(key, value, map(str, words)) from None
            cause = problem["msg"].removeprefix("Value error, ")
            raise FedsenseError(f"{key}={value} is not valid: {cause[0].lower()}{cause[1:]}.") from None

    def flat(self) -> dict[str, Scalar]:
        """Return the values as scalars under their keys."""
        values = self.model_dump(mode="json", by_alias=True)
        return {key: AUTO if value is None else value for key, value in values.items()}
