"""What the two simulating engines do before they start."""

import sys
from collections.abc import Iterator
from pathlib import Path

from loky import cpu_count

from common.errors import FedsenseError
from common.names import require_among
from common.settings import Settings
from common.store.cache import Cache
from fedsense.aggregation.choice import keeps_warnings
from fedsense.data.device import DeviceLoader
from fedsense.data.sources import simulated_devices, source_named
from fedsense.recordings.layout.snapshot import Snapshot
from fedsense.registry import method_class
from fedsense.runtime.admission import data_remarks
from fedsense.runtime.events import Listener, note
from fedsense.store.device_state import file_list_path
from fedsense.store.run_folder import RunFolder


def prepare_simulation(
    settings: Settings, listener: Listener = lambda _: None, *, has_gpus: bool | None = None
) -> Settings:
    """Fetch and check the data, so that a mistake shows at once.

    Return settings with `num-clients` and `accelerator` set. `has_gpus` is given for a cluster.
    """
    assert settings.output_dir is not None
    folder, snapshot = RunFolder(settings.output_dir), None
    if settings.is_table:
        from fedsense.tables.device import people_by_device

        people_by_device.cache_clear()
        people, listed = people_by_device(settings)
        for text in listed.remarks:
            note(listener, f"Warning: {text}")
        return settings.replace(num_clients=len(people))
    if not settings.resume:
        folder.check_free()
    elif checkpoint := folder.load_checkpoint():
        path = file_list_path(folder.device_state, checkpoint.run_id)
        snapshot = Snapshot(path, is_roll_call=False) if path.exists() else None
        settings = settings.replace(accelerator=settings.accelerator or checkpoint.settings.accelerator)
    if method_class(settings.strategy).has_network and not settings.accelerator:
        # Accelerators round differently, so a run keeps to the one that it began on.
        settings = settings.replace(accelerator="cuda" if _has_gpu(has_gpus, listener) else "cpu")
    Cache(settings.cache_dir).prune()
    for_features = method_class(settings.strategy).takes_features(settings)
    devices = simulated_devices(settings, snapshot, for_features=for_features)
    if settings.dataset != "recordings":  # which leaves the excluded out by itself
        require_among(devices, "exclude-devices", settings.exclude_devices)
    count = len(devices)
    for text in [] if snapshot else source_named(settings.dataset).remarks(settings):
        note(listener, f"Warning: {text}")
    if settings.dataset == "recordings" and not snapshot:
        # Some devices keep their warnings from the server. But here the user has all the files.
        for text in data_remarks(_kept_notes(devices, settings)):
            note(listener, text)
    if settings.min_clients and settings.min_clients > count:
        raise FedsenseError(f"min-clients is {settings.min_clients}, but there are only {count} clients.")
    return settings.replace(num_clients=count)


def _kept_notes(devices: dict[str, DeviceLoader], settings: Settings) -> Iterator[tuple[str, str]]:
    has_sites = "{participant}" in (settings.file_pattern or "") or any(
        Path(settings.data_dir or "").glob("**/participants.*")
    )
    for device in (load() for load in devices.values() if has_sites or keeps_warnings(settings)):
        if device.is_site or keeps_warnings(settings):
            yield from ((device.name, text) for text in device.all_notes())


def _has_gpu(on_cluster: bool | None, listener: Listener) -> bool:
    if on_cluster is not None:
        return on_cluster
    import torch

    from common.nn.flat_model import cuda_fault

    if cuda_fault() and torch.cuda.is_available():
        note(listener, f"Warning: the run is on the CPU, since {cuda_fault()}.")
    return not cuda_fault()


def gpu_count(settings: Settings) -> int:
    """Return how many of this machine's GPUs a prepared run uses."""
    return sys.modules["torch"].cuda.device_count() if wants_gpu(settings, has_gpus=False) else 0


def wants_gpu(settings: Settings, has_gpus: bool) -> bool:
    """Return whether a run's clients should get a GPU."""
    is_asked = settings.accelerator == "cuda" or (has_gpus and not settings.accelerator)
    return is_asked and method_class(settings.strategy).has_network


def worker_count(settings: Settings) -> int:
    """Return how many simulated devices work at once."""
    return min(settings.workers or max(cpu_count() // settings.threads, 1), settings.num_clients or 1)
