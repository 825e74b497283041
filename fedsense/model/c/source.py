"""Writing a C file from constants, tables and templates, and counting the memory that it will take."""

import math
import string
from collections.abc import Iterable, Sequence
from importlib.resources import files
from textwrap import fill

import numpy as np

from common.arrays import Array

# All else is escaped, so that no name can end its string, form a trigraph or depend on an encoding.
PLAIN = frozenset((string.ascii_letters + string.digits + " _-.,:()").encode())
WIDEST_EXACT = 16  # bits
POINTER_BYTES = 4


def template(name: str) -> str:
    """Return one of the files in `templates`."""
    return (files(__package__) / "templates" / name).read_text("utf-8")


def literal(value: float | str) -> str:
    """Return a number or a text as C."""
    if isinstance(value, str):
        return '"' + "".join(chr(byte) if byte in PLAIN else f"\\{byte:03o}" for byte in value.encode()) + '"'
    if isinstance(value, float | np.floating):
        return np.format_float_scientific(np.float32(value), trim="0") + "f"
    return str(int(value))


def definitions(**values: float) -> str:
    """Return a macro for each number."""
    return "\n".join(f"#define {name} ({literal(value)})" for name, value in values.items())


def narrowest(values: Array) -> np.dtype[np.generic]:
    """Return float32, or for signed whole numbers the smallest type that holds them."""
    if values.dtype.kind == "f":
        return np.dtype(np.float32)
    if values.dtype.kind == "u":
        return values.dtype
    low, high = int(values.min()), int(values.max())
    return np.min_scalar_type(min(low, -1 - high) if low < 0 else high)


def _declaration(name: str, dtype: np.dtype[np.generic], shape: Iterable[int]) -> str:
    kind = "float" if dtype.kind == "f" else f"{dtype.name}_t"
    return f"{kind} {name}" + "".join(f"[{extent}]" for extent in shape)


def _initialiser(values: Array) -> str:
    return "{" + ", ".join(map(literal if values.ndim == 1 else _initialiser, values)) + "}"


def packed(levels: Array, width: int) -> Array:
    """Return whole numbers as words: `width` bits of each, from the lowest, offset by half the range."""
    unsigned = (levels.ravel().astype(np.int32) + 2 ** (width - 1)).astype("<u2").view(np.uint8)
    bits = np.unpackbits(unsigned.reshape(-1, 2), axis=1, count=width, bitorder="little")
    return np.packbits(np.pad(bits.ravel(), (0, -bits.size % 16)), bitorder="little").view("<u2")


class CSource:
    """The model's C file as it grows. `flash` and `ram` count the bytes of its tables and its buffers."""

    def __init__(self) -> None:
        self.flash = self.ram = 0
        self._data, self._matrices, self._code, self._calls = (list[str]() for _ in range(4))

    def define(self, **values: float) -> None:
        self._data.append(definitions(**values))

    def tables(self, **tables: Array) -> None:
        """Add constant arrays."""
        for name, given in tables.items():
            values = given.astype(narrowest(given))
            self.flash += values.nbytes
            text = f"static const {_declaration(name, values.dtype, values.shape)} = {_initialiser(values)};"
            self._data.append(fill(text, 110, subsequent_indent="    ", break_on_hyphens=False))

    def texts(self, name: str, texts: Sequence[str]) -> None:
        """Add an array of strings that the header declares."""
        self.flash += sum(len(text.encode()) + 1 + POINTER_BYTES for text in texts)
        lines = "".join(f"    {literal(text)},\n" for text in texts)
        self._data.append(f"const char *const {name}[{len(texts)}] = {{\n{lines}}};")

    def matrix(
        self,
        name: str,
        values: Array,
        steps: Array | None = None,
        biases: Array | None = None,
        width: int = 16,
    ) -> None:
        """Add a matrix for `multiply`, whose rows are `values` times `steps`.

        Small whole numbers stay exact, in as few bits as they need. Others are rounded to `width` bits.
        """
        peaks = np.abs(values, dtype=np.float64).max(axis=1)
        if values.dtype.kind == "i" and peaks.max() < 2 ** (WIDEST_EXACT - 1):
            width = int(peaks.max()).bit_length() + 1
        else:
            units = np.where(peaks > 0, peaks, 1) / (2 ** (width - 1) - 1)
            values, steps = np.rint(values / units[:, None]), units * (1 if steps is None else steps)
        parts = {f"{name}_bits": packed(values, width), f"{name}_steps": steps, f"{name}_biases": biases}
        self.tables(**{part: array for part, array in parts.items() if array is not None})
        fields = [*("0" if array is None else part for part, array in parts.items()), *values.shape, width]
        self._matrices.append(f"static const matrix {name} = {{{', '.join(map(str, fields))}}};")

    def buffers(self, most: float = 0.0, /, **shapes: tuple[int, ...]) -> None:
        """Add arrays to work in: of floats, or of whole numbers up to `most`."""
        dtype = narrowest(np.array([most]))
        for name, shape in shapes.items():
            self.ram += math.prod(shape) * dtype.itemsize
            self._data.append(f"static {_declaration(name, dtype, shape)};")

    def include(self, name: str) -> None:
        """Add a template's functions."""
        self._code.append(template(f"{name}.c"))

    def call(self, *statements: str) -> None:
        """Add to what is done with each window."""
        self._calls += statements

    def text(self) -> str:
        """Return the file."""
        calls = "".join(f"    {statement};\n" for statement in self._calls)
        parts = (
            "/* Written by `fedsense export`. fedsense.h says how to use it. */\n"
            '#include "fedsense.h"\n\n#include <math.h>\n#include <string.h>\n',
            *("\n".join(self._data) + "\n", template("arithmetic.c"), "\n".join(self._matrices) + "\n"),
            *self._code,
            f"static void judge(void) {{\n{calls}}}\n",
            template("stream.c"),
        )
        return "\n".join(parts)
