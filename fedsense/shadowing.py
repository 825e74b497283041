"""Two of our packages have everyday names, so a user's own `common` or `strategies` can hide them."""

import sys
from importlib.util import find_spec
from pathlib import Path

# Each package, and a file that only ours has.
MARKS = {"common": "models/heads.py", "strategies": "sum_strategy.py"}


def refuse_shadowed_packages() -> None:
    """Raise `ImportError`, naming the file or folder that stands in the way."""
    for name, mark in MARKS.items():
        if name in sys.modules:
            origin = getattr(sys.modules[name], "__file__", None)
        else:
            origin = spec.origin if (spec := find_spec(name)) else None
        if origin and not (Path(origin).parent / mark).exists():
            path = Path(origin).parent if Path(origin).stem == "__init__" else Path(origin)
            raise ImportError(
                f"{path} shadows fedsense's own package '{name}'. Rename it, for example to "
                f"'my_{path.name}', or move it into a package of yours, so that it is not beside your script."
            )
