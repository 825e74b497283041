"""Usage: python -m benchmarks [NAME...]. UCI HAR is downloaded, unless FEDSENSE_HAR names its folder.

The benchmarks of wearers, days and suspects read the sets in FEDSENSE_DATA.
"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pkgutil import resolve_name

from benchmarks import (
    device,
    diaries,
    feduhd,
    free_living,
    labelling,
    privacy,
    ray_scaling,
    recordings,
    server_memory,
    suspects,
    wearable,
    wearers,
)
from fedsense.environment import switches


def _later(target: str) -> Callable[[], Iterator[str]]:
    """These import PyTorch, which the others must do without."""
    return lambda: resolve_name(f"benchmarks.{target}")()


BENCHMARKS = {
    "feduhd-client": feduhd.client_round,
    "feduhd-traffic": feduhd.traffic,
    "feduhd-federation": feduhd.large_federation,
    "feduhd-device": feduhd.large_device,
    "recordings": recordings.reading,
    "recordings-day": recordings.day,
    "recordings-live": recordings.live,
    "recordings-limits": recordings.limits,
    "training": _later("training:rounds"),
    "engines": _later("engines:against_stock"),
    "device-cpu": device.cpu,
    "device-wall": device.wall,
    "device-rest": device.rest,
    "fleet-round": device.demo_round,
    "server-memory": server_memory.many_devices,
    "ray": ray_scaling.many_clients,
    "suspects": suspects.planted_faults,
    "suspects-secure": partial(suspects.planted_faults, secure_sum=True),
    **wearable.BENCHMARKS,
    **wearers.BENCHMARKS,
    **diaries.BENCHMARKS,
    **free_living.BENCHMARKS,
    **labelling.BENCHMARKS,
    **privacy.BENCHMARKS,
}

if __name__ == "__main__":
    os.environ.update(switches())
    if set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Choose from: {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        for line in BENCHMARKS[name]():
            print(f"{name}: {line}", flush=True)
