"""dataset=arrays: the user's own samples in an .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from common import limits
from common.agreement import Layout
from common.arrays import Array, Arrays
from common.device_data import UNLABELLED, class_numbers
from common.errors import FedsenseError
from common.names import distinct_names, fold, listing
from common.settings import Settings
from fedsense.data.benchmark import Benchmark, Side
from fedsense.recordings.files import format_of
from fedsense.recordings.layout.listing import existing

SIDES = ("train", "test")
KNOWN = {f"{name}_{side}" for name in ("x", "y", "subject") for side in SIDES} | {
    "class_names",
    "channel_names",
}


def holds_only_arrays(path: Path) -> bool:
    """Return whether `data-dir` is an .npz file, or a folder with such a file and no recordings."""
    if not path.is_dir():
        return path.suffix.lower() == ".npz"
    return any(path.glob("*.[nN][pP][zZ]")) and not any(
        format_of(each.name) not in (None, "json", "archive") for each in path.rglob("*")
    )


def find_file(settings: Settings) -> Path:
    """Return the .npz file that `data-dir` is, or the only one that it holds."""
    path = existing(settings.data_dir, "arrays")
    found = sorted(path.glob("*.[nN][pP][zZ]")) if path.is_dir() else [path]
    if len(found) != 1:
        raise FedsenseError(f"{path} holds {len(found)} .npz files. Set data-dir to one file.")
    return found[0]


def load(settings: Settings, *, for_features: bool) -> Benchmark:
    """Read and check the file. Only `x_train` is required."""
    path = find_file(settings)
    try:
        return assemble(_read(path), settings)
    except FedsenseError as error:
        raise FedsenseError(f"{path}: {error}") from None


def _read(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > limits.MAX_FILE_BYTES:
                raise FedsenseError(f"it unpacks to over {limits.MAX_FILE_BYTES // 2**30} GiB, the limit.")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name.lower(): file[name] for name in file.files if name.lower() in KNOWN}
            if "x_train" not in arrays:
                raise FedsenseError(f"it has no x_train, only: {listing(file.files)}.")
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise FedsenseError("it is damaged, or was not written by numpy.savez.") from None
    except ValueError as error:
        raise FedsenseError(f"{error}. Save numbers and strings, not Python objects.") from None
    return arrays


def assemble(arrays: Arrays, settings: Settings) -> Benchmark:
    """Check arrays with the names that an .npz file gives them, and return their data set."""
    train = _samples("x_train", arrays["x_train"])
    if not len(train):
        raise FedsenseError("x_train is empty.")
    test = _samples("x_test", arrays.get("x_test", train[:0]))
    if train.shape[1:] != test.shape[1:]:
        raise FedsenseError(f"x_train has samples of shape {train.shape[1:]}, x_test {test.shape[1:]}.")
    samples = {"train": train, "test": test}
    columns = {
        name: _column(name, arrays[name], len(x))
        for side, x in samples.items()
        for name in (f"y_{side}", f"subject_{side}")
        if name in arrays
    }
    raw_labels = {name: column for name, column in columns.items() if name.startswith("y_")}
    classes, labels = _number_labels(raw_labels, _names("class_names", arrays))
    channels = _names("channel_names", arrays) if train.ndim == 3 else ()
    if train.ndim == 3:
        channels = channels or tuple(f"channel_{number}" for number in range(train.shape[1]))
        if len(channels) != train.shape[1]:
            raise FedsenseError(
                f"there are {len(channels)} channel_names, but x_train has shape {train.shape}. "
                "Windows must be (samples, channels, steps)."
            )
    layout = Layout(
        shape=train.shape[1:], channels=channels, classes=classes, sample_rate=settings.sample_rate
    )
    parts = [
        Side(x, labels.get(f"y_{side}", np.full(len(x), UNLABELLED)), columns.get(f"subject_{side}"))
        for side, x in samples.items()
    ]
    return Benchmark(layout, *parts)


def _samples(name: str, x: Array) -> Array:
    forms = "(samples, features), (samples, channels, steps) or (samples, height, width, colours)"
    if x.dtype.kind not in "biuf" or x.ndim not in (2, 3, 4) or 0 in x.shape[1:]:
        raise FedsenseError(f"{name} is {x.dtype} of shape {x.shape}. It must be numbers: {forms}.")
    if max(x.shape[1:]) > limits.MAX_FEATURES:
        raise FedsenseError(f"{name} has shape {x.shape}; the limit along an axis is {limits.MAX_FEATURES}.")
    if x.ndim == 3 and (x.shape[1] > limits.MAX_CHANNELS or x.shape[2] < 8):
        raise FedsenseError(
            f"{name} has shape {x.shape}. Windows must be (samples, channels, steps), with at most "
            f"{limits.MAX_CHANNELS} channels and at least 8 steps; x.transpose(0, 2, 1) swaps the two."
        )
    if x.ndim == 4:
        if x.dtype != np.uint8 or x.shape[3] not in (1, 3):
            raise FedsenseError(
                f"{name} is {x.dtype} of shape {x.shape}. Images must be uint8, with 1 or 3 colours last."
            )
        return x
    x = x.astype(np.float32, copy=False)
    if x.size and not max(x.max(), -x.min()) <= limits.MAX_VALUE:
        first = np.argwhere(~(np.abs(x) <= limits.MAX_VALUE))[0]
        raise FedsenseError(
            f"{name}{first.tolist()} is {x[tuple(first)]}. Values must be "
            f"finite and within {limits.MAX_VALUE:g}."
        )
    return x


def _column(name: str, values: Array, count: int) -> Array:
    if values.shape not in ((count,), (count, 1)):
        raise FedsenseError(
            f"{name} has shape {values.shape}, but needs one value for each of {count} samples."
        )
    return values.reshape(count)


def _names(key: str, arrays: Arrays) -> tuple[str, ...]:
    names = tuple(arrays[key].astype(str).reshape(-1).tolist()) if key in arrays else ()
    if len({fold(name) for name in names} - {""}) != len(names):
        raise FedsenseError(f"{key} has a blank or repeated name.")
    return names


def _number_labels(raw: Arrays, classes: tuple[str, ...]) -> tuple[tuple[str, ...], Arrays]:
    """Return the class names, and the labels as indices into them. -1, NaN and '' are unlabelled."""
    labels = {}
    for name, values in raw.items():
        if values.dtype.kind in "US":
            labels[name] = np.char.strip(values.astype(str))
            continue
        numbers = np.nan_to_num(values.astype(np.float64), nan=UNLABELLED)
        top = len(classes) - 1 if classes else 2**31
        if (numbers != np.rint(numbers)).any() or (numbers < UNLABELLED).any() or (numbers > top).any():
            raise FedsenseError(f"{name} must hold whole numbers from 0 to {top}, or -1 for no label.")
        whole = numbers.astype(np.int64)
        labels[name] = (
            np.array([*classes, ""])[whole] if classes else np.where(whole < 0, "", whole.astype(str))
        )
    used = [word for values in labels.values() for word in np.unique(values).tolist() if word]
    classes = classes or distinct_names(used)
    if len(classes) > limits.MAX_CLASSES:
        raise FedsenseError(f"there are {len(classes)} classes; the limit is {limits.MAX_CLASSES}.")
    if any(len(name) > limits.MAX_NAME_LENGTH for name in classes):
        raise FedsenseError(f"a class name is over {limits.MAX_NAME_LENGTH} characters, the limit.")
    if strangers := {fold(word) for word in used} - {fold(name) for name in classes}:
        raise FedsenseError(f"these labels are not in class_names: {listing(sorted(strangers))}.")
    for name, values in labels.items():
        words, index = np.unique(values, return_inverse=True)
        labels[name] = class_numbers(tuple(words.tolist()), classes)[index]
    return classes, labels
