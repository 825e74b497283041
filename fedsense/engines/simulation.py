"""What the two simulating engines do before they start."""

import os
import sys

from common.data.recordings.layout.snapshot import Snapshot
from common.data.sources import simulated_devices, source_named
from common.errors import FedsenseError
from common.names import require_among
from common.settings import Settings
from common.store.cache import Cache
from common.store.device_state import file_list_path
from common.store.run_folder import RunFolder
from fedsense.registry import method_class
from fedsense.runtime.events import Listener, note


def prepare_simulation(settings: Settings, listener: Listener = lambda _: None) -> Settings:
    """Fetch and check the data, so that a mistake shows at once. Return settings with `num-clients` set."""
    assert settings.output_dir is not None
    folder, snapshot = RunFolder(settings.output_dir), None
    if not settings.resume:
        folder.check_free()
    elif checkpoint := folder.load_checkpoint():
        path = file_list_path(folder.device_state, checkpoint.run_id)
        snapshot = Snapshot(path, is_roll_call=False) if path.exists() else None
    Cache(settings.cache_dir).prune()
    for_features = method_class(settings.strategy).takes_features(settings)
    devices = simulated_devices(settings, snapshot, for_features=for_features)
    if settings.dataset != "recordings":  # which leaves the excluded out by itself
        require_among(devices, "exclude-devices", settings.exclude_devices)
    count = len(devices)
    for text in [] if snapshot else source_named(settings.dataset).remarks(settings):
        note(listener, f"Warning: {text}")
    if settings.min_clients and settings.min_clients > count:
        raise FedsenseError(f"min-clients is {settings.min_clients}, but there are only {count} clients.")
    return settings.replace(num_clients=count)


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpu_count(settings: Settings) -> int:
    """Return how many GPUs the run may use. Its method has imported PyTorch by now, if it needs it."""
    torch = sys.modules.get("torch")
    return torch.cuda.device_count() if torch and settings.accelerator != "cpu" else 0


def worker_count(settings: Settings) -> int:
    """Return how many simulated devices work at once."""
    return min(settings.workers or max(core_count() // settings.threads, 1), settings.num_clients or 1)
