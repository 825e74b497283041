"""What a data set of another package must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from numpy.typing import ArrayLike

from common import options
from common.options import Overrides
from common.settings import Settings


class Dataset(ABC):
    """A data set that is loaded whole. On a real device, `settings.data_dir` is that device's own."""

    # Its own keys.
    Options: ClassVar[type[options.Options]] = options.Options
    # Values for any keys left at `auto`.
    defaults: ClassVar[Overrides] = {}

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = self.Options.parse(settings.model_extra or {})

    @abstractmethod
    def load(self, device: str | None) -> Mapping[str, ArrayLike]:
        """Return the arrays that the file of `dataset=arrays` would hold: `x_train`, `y_train` and so on.

        With `device`, they are that real device's. Without, they are dealt out to the simulated ones.
        """
