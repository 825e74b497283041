"""A small description of a window, in a form that can be turned without computing it again."""

import itertools
from dataclasses import dataclass

import numpy as np

from common.arrays import Array

MOST_CHANNELS, MOST_PAIRED = 36, 12
# Every way to reorder and flip three axes, the identity first.
TURNS = [
    (np.array(order), np.array(signs))
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


@dataclass(frozen=True)
class Traits:
    """`signed` and `unsigned` are (n, 2, channels), and `together` the (n, paired, paired) correlations.

    The triads' channels come first, in threes.
    """

    signed: Array
    unsigned: Array
    together: Array

    @classmethod
    def of(cls, signal: Array, triads: int) -> "Traits":
        """Describe scaled (n, channels, steps) windows."""
        sizes = np.linalg.norm(
            signal[:, : 3 * triads].reshape(len(signal), triads, 3, signal.shape[2]), axis=2
        )
        paired, signal = min(signal.shape[1], MOST_PAIRED), np.hstack([signal, sizes])
        level = signal.mean(axis=2)
        motion = signal - level[:, :, None]
        spread = motion.std(axis=2) + 0.003
        shape = motion / spread[:, :, None]
        return cls(
            np.stack([level, np.tanh((shape * shape * shape).mean(axis=2))], axis=1),
            np.log(np.stack([spread, np.diff(signal).std(axis=2) + 0.003], axis=1)),
            shape[:, :paired] @ shape[:, :paired].mT / signal.shape[2],
        )

    def turned(self, triads: list[int], order: Array, signs: Array) -> "Traits":
        """Return the traits that the windows would have with these triads' axes reordered and flipped."""
        source, sign = np.arange(self.signed.shape[2]), np.ones(self.signed.shape[2])
        for first in (3 * triad for triad in triads):
            source[first : first + 3], sign[first : first + 3] = first + order, signs
        paired, flips = source[: self.together.shape[1]], sign[: self.together.shape[1]]
        together = self.together[:, paired[:, None], paired] * np.outer(flips, flips)
        return Traits(self.signed[:, :, source] * sign, self.unsigned[:, :, source], together)

    def rows(self) -> Array:
        """Return (n, features)."""
        pairs = self.together[:, *np.triu_indices(self.together.shape[1], 1)]
        return np.hstack([*self.signed.transpose(1, 0, 2), *self.unsigned.transpose(1, 0, 2), pairs])
