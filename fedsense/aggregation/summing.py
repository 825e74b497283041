"""Adding uploads as they come, in fixed point, so that neither their order nor their number matters."""

import math

import numpy as np

from common.arrays import Array, Arrays
from common.specs import ArraySpec, BadPayloadError, Spec

# A word holds this many bits of each value, so the words of 2^15 uploads add up within int64.
WORD = 2**48


class FixedPointSum:
    """Each value is rounded to a whole number of its array's public steps. A large one takes more words."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._words: dict[str, list[Array]] = {
            name: [np.zeros(each.shape, np.int32)] for name, each in spec.items()
        }

    def add(self, arrays: Arrays) -> None:
        for name, spec in self._spec.items():
            self._add_words(name, _words_of(arrays[name], spec))

    def _add_words(self, name: str, parts: list[Array]) -> None:
        spec = self._spec[name]
        words = self._words[name]
        for place, part in enumerate(parts):
            if place == len(words):
                words.append(np.zeros(spec.shape, np.int64))
            if part.itemsize > 2:  # until then, 32 bits hold the sum, and are faster
                words[place] = words[place].astype(np.int64, copy=False)
            words[place][(slice(len(part)),) if spec.may_end_early else ...] += part

    def state(self) -> Arrays:
        """Return the sum so far, exactly."""
        return {name: np.stack(words) for name, words in self._words.items()}

    def restore(self, state: Arrays) -> None:
        """Undo `state`."""
        self._words = {name: [np.array(word) for word in state[name]] for name in self._spec}

    def wire(self) -> Arrays:
        """Return the sum as a site sends it: integers as they are, and floats in their fewest words."""
        arrays: Arrays = {}
        for name, words in self._words.items():
            if self._spec[name].dtype == "int":
                arrays[name] = words[0]
                continue
            carried = [np.zeros(words[0].shape, np.int64)]
            for word in words:
                whole = carried.pop() + word
                upper = np.sign(whole) * (abs(whole) // WORD)
                carried += [whole - upper * WORD, upper]
            arrays[name] = np.stack(carried if carried[-1].any() else carried[:-1]).reshape(-1)
        return arrays

    def wire_spec(self) -> Spec:
        specs = {}
        for name, spec in self._spec.items():
            if spec.dtype == "int":
                specs[name] = ArraySpec(spec.shape, "int", -WORD, WORD)
            else:
                words = math.ceil(math.log(max(-spec.low, spec.high, 1) / spec.step, WORD)) + 1
                specs[name] = ArraySpec(
                    (words * math.prod(spec.shape),), "int", -WORD, WORD, may_end_early=True
                )
        return specs

    def add_wire(self, arrays: Arrays) -> None:
        """Add another's `wire`."""
        if any(array.size % (math.prod(self._spec[name].shape) or 1) for name, array in arrays.items()):
            raise BadPayloadError("its arrays have the wrong sizes")
        for name, spec in self._spec.items():
            self._add_words(name, list(arrays[name].reshape(-1, *spec.shape)) if arrays[name].size else [])

    def total(self) -> Arrays:
        """Return int64 for integer arrays, and float64 for the others."""
        return {
            name: words[0].astype(np.int64, copy=False)
            if self._spec[name].dtype == "int"
            else np.asarray(
                sum(word * (self._spec[name].step * float(WORD) ** place) for place, word in enumerate(words))
            )
            for name, words in self._words.items()
        }


def _words_of(array: Array, spec: ArraySpec) -> list[Array]:
    if spec.dtype == "int":
        return [array]
    whole, words = np.rint(np.multiply(array, 1 / spec.step, dtype=np.float64)), []
    while whole.size and max(whole.max(), -whole.min()) >= WORD:
        upper = np.trunc(whole / WORD)
        words.append((whole - upper * WORD).astype(np.int64))
        whole = upper
    return [*words, whole.astype(np.int64)]
