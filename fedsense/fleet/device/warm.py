"""Importing this does all that every message would repeat. It starts no thread, and no work in PyTorch."""

import gc
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

import fedsense.fleet.device.confinement
import fedsense.fleet.device.executor  # noqa: F401
from fedsense.config.resolve import parse_settings
from fedsense.registry import METHODS, method_class
from fedsense.runtime.threads import limit_threads

for name, row in METHODS.items():
    # A broken PyTorch must not stop FedUHD. A message that needs it reports the cause.
    with suppress(Exception):
        if find_spec("torch") or not row.needs_torch:
            method_class(name)
        row.options.parse(parse_settings({"strategy": name}).flat()).flat()
for module in ("numpy.fft", "numpy.random"):  # NumPy imports these at first use
    import_module(module)
limit_threads(1)
gc.freeze()  # a child's collector would touch, and so copy, every page
