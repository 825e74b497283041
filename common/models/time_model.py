"""A hidden Markov model in which an activity either goes on or changes, to any other alike."""

import numpy as np

from common.arrays import Array


class Viterbi:
    """Finds the likeliest states as evidence arrives. `stays` is each state's mean bout, in steps."""

    def __init__(self, stays: Array) -> None:
        leaving = np.minimum(1 / stays, 0.5)
        self.stay, self.change = np.log1p(-leaving), np.log(leaving / max(len(stays) - 1, 1))
        self._scores = np.zeros(len(stays))
        # For each undecided step: which states went on into it, and from which the others came.
        self._back: list[tuple[list[bool], int]] = []

    def __len__(self) -> int:
        return len(self._back)

    def add(self, evidence: Array) -> None:
        """Take a step's log-likelihood of each state."""
        changed, stayed = self._scores + self.change, self._scores + self.stay
        best = int(changed.argmax())
        self._back.append(((stayed >= changed[best]).tolist(), best))
        self._scores = np.maximum(stayed - changed[best], 0) + evidence

    def decide(self, count: int) -> list[int]:
        """Return the states of the oldest undecided steps, by all the evidence so far."""
        state, path = int(self._scores.argmax()), []
        for went_on, best in reversed(self._back):
            path.append(state)
            state = state if went_on[state] else best
        del self._back[:count]
        return path[::-1][:count]


def likeliest_path(evidence: Array, stays: Array) -> Array:
    """Return the state at each of (steps, states) log-likelihoods."""
    viterbi = Viterbi(stays)
    for row in evidence:
        viterbi.add(row)
    return np.array(viterbi.decide(len(evidence)), np.int64)
