"""strategy=pooled: a ridge head on fixed features. It needs no network, no rounds and no PyTorch."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from common.agreement import Layout
from common.device_data import class_numbers
from common.errors import FedsenseError
from common.method import Method
from common.models.options import PooledOptions
from common.options import Overrides
from common.settings import Settings
from common.steps import State, Step
from common.store.model_file import StoredModel
from fedsense.methods.heads import fixed_features, ridge
from fedsense.methods.heads.earlier import EARLIER, LABELLED, labelled_sums
from fedsense.methods.heads.ridge_head import FixedFeatures, RidgeScore
from fedsense.methods.heads.unlabelled import head_steps


class PooledMethod(Method):
    """All its work is in the finishing steps, so further rounds change nothing and cost nothing."""

    Options = PooledOptions
    options: PooledOptions
    needs_features = False
    cross_validates = True
    presets: ClassVar[dict[str, Overrides]] = {
        preset: {"num-rounds": 1, "evaluate-every": 100_000} for preset in ("paper", "best")
    }

    protects_windows = True
    with_noise: ClassVar[Overrides] = {"num-rounds": 20, "self-labelling": 0}

    @classmethod
    def required_with_noise(cls, settings: Settings) -> Overrides:
        return {"self-labelling": 0}

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield "strategy=pooled", ("preset", "accelerator")
        if not settings.dp_epsilon:  # it has no rounds
            yield (
                "strategy=pooled",
                ("num-rounds", "fraction-train", "link-noise", "packet-loss", "bit-flips"),
            )

    @classmethod
    def keeps_classes(cls, settings: Settings, previous: StoredModel) -> bool:
        return True

    @property
    def finishes_without_labels(self) -> bool:
        return True

    def init(self) -> State:
        if self.layout.kind == "images":
            raise FedsenseError("strategy=pooled takes sensor windows or feature vectors, not images.")
        return {}

    def continued(self, previous: StoredModel) -> State:
        """Begin with the earlier sums, so that what its devices knew stays when they have gone.

        The rest of the day is learnt afresh, since a part of it may have become a class.
        """
        if previous.head != "ridge":
            return super().continued(previous)
        earlier, size = labelled_sums(previous.arrays), FixedFeatures(self).size
        rows = class_numbers(previous.federation.layout.classes, self.layout.classes)
        counts, sums = np.zeros(self.output_count), np.zeros((self.output_count, size))
        # A network's features come first, so the fixed ones' moments are the last of the upper half.
        is_kept = rows >= 0
        counts[rows[is_kept]], sums[rows[is_kept]] = (
            earlier["counts"][is_kept],
            earlier["sums"][is_kept, -size:],
        )
        moments = earlier["moments"][-size * (size + 1) // 2 :]
        return {f"{EARLIER}counts": counts, f"{EARLIER}sums": sums, f"{EARLIER}moments": moments}

    def steps(self, server_round: int) -> list[Step]:
        return []

    def finishing_steps(self, *, is_last: bool) -> list[Step]:
        return head_steps(FixedFeatures(self), self.options.self_labelling)

    def scoring(self) -> Step:
        return RidgeScore(FixedFeatures(self))

    def model(self, state: State) -> StoredModel:
        head = {name: array for name, array in state.items() if name.startswith(ridge.HEAD)}
        # A continued run must not count the guessed labels, which the head's own sums include.
        head |= {name: array for name, array in state.items() if name.startswith(LABELLED)}
        return self.stored("ridge", head, fixed_features.NAME)
