"""Who a node is and where its files are: a simulated device, or a real one with its own config."""

import logging
import threading
from functools import lru_cache
from pathlib import Path

from flwr.app import Context

from common.arrays import digest
from common.errors import FedsenseError, ResumableError
from common.settings import Settings
from common.store.atomic import write_atomically
from common.store.cache import Cache
from common.store.model_file import MODEL_FILE
from fedsense.aggregation.private.identity import Home
from fedsense.data.device import Device, DeviceLoader
from fedsense.data.sources import real_device, simulated_devices
from fedsense.recordings.layout.snapshot import Snapshot
from fedsense.runtime.causes import cause_of
from fedsense.store.device_state import PRIVATE, file_list_path, forget_participants
from fedsense.store.run_folder import RunFolder

_SIMULATION_LOCK = threading.Lock()
logger = logging.getLogger("fedsense")


@lru_cache(maxsize=1)
def _simulation(
    _flower_run: int, settings: Settings, snapshot: Snapshot, for_features: bool
) -> list[tuple[str, DeviceLoader]]:
    """Load and deal the data once for each process and launch, not for each message."""
    return list(simulated_devices(settings, snapshot, for_features=for_features).items())


def forget_simulation() -> None:
    """Free the last simulation's data."""
    _simulation.cache_clear()


class Node:
    """A node's view of a run. On a real device, `settings` has its own paths in place of the server's."""

    def __init__(self, context: Context, settings: Settings) -> None:
        self._context = context
        config = context.node_config
        self.simulated_nodes = int(config["num-partitions"]) if "partition-id" in config else None
        self.name = str(config.get("device-id", config.get("partition-id", ""))) or None
        if not self.simulated_nodes:
            settings = settings.replace(
                data_dir=self._own_path("data-dir"), cache_dir=self._own_path("cache-dir")
            )
        self.settings = settings
        self.cache = Cache(settings.cache_dir)

    def _own_path(self, key: str) -> Path | None:
        value = self._context.node_config.get(key)
        return Path(str(value)).expanduser().absolute() if value else None

    @property
    def state_dir(self) -> Path:
        """Simulated devices keep their state with the run, so that it moves and goes with it."""
        if self.simulated_nodes and self.settings.output_dir:
            return RunFolder(self.settings.output_dir).device_state
        return self._own_path("state-dir") or self.cache.root / "state"

    @property
    def home(self) -> Home:
        """Where this device keeps its secrets, once it knows its name."""
        folder = self.state_dir / PRIVATE / digest(self.name)[:16]
        folder.mkdir(0o700, parents=True, exist_ok=True)
        authority = self._own_path("authority") or Path("ca.crt").absolute()
        node_key = self._own_path("node-key") or Path("node.key").absolute()
        return Home(str(self.name), folder, authority, node_key, self.cache.root, self.simulated_nodes)

    @property
    def policy_path(self) -> Path | None:
        return self._own_path("policy")

    @property
    def model_path(self) -> Path:
        """Where a real device keeps the finished model."""
        return (self._own_path("model-dir") or Path.cwd()) / MODEL_FILE

    def data(self, run_id: str, *, for_features: bool, is_roll_call: bool = False) -> Device:
        """Return the node's samples, as they were at the run's first roll call."""
        settings, nodes = self.settings, self.simulated_nodes
        snapshot = Snapshot(
            file_list_path(self.state_dir, run_id, None if nodes else self.name), is_roll_call
        )
        if not nodes:
            self.require_own_folder()
            try:
                device = real_device(settings, str(self.name), snapshot, for_features=for_features)
                notes = device.all_notes() if is_roll_call else []
            except (FedsenseError, OSError) as error:
                if isinstance(error, ResumableError):
                    raise
                logger.error(error)
                raise cause_of(error) from None
            for text in notes:
                logger.warning(text)
            return device
        if settings.num_clients not in (None, nodes):
            raise FedsenseError(
                f"num-clients is {settings.num_clients}, but Flower started {nodes} nodes. "
                f'Add --federation-config "num-supernodes={settings.num_clients}".'
            )
        with _SIMULATION_LOCK:
            loaders = _simulation(
                self._context.run_id, settings.replace(num_clients=nodes), snapshot, for_features
            )
        self.name, load = loaders[int(self._context.node_config["partition-id"])]
        self._require_included()
        return load()

    def forget_withdrawn(self, device: Device) -> None:
        """Clear what is kept of those who have withdrawn since the last time."""
        mark = self.state_dir / "withdrawals"
        if device.withdrawn and not (mark.exists() and mark.read_text() == str(len(device.withdrawn))):
            self.cache.forget(device.withdrawn, device.versions)
            forget_participants(self.state_dir, device.withdrawn)
            write_atomically(mark, str(len(device.withdrawn)))

    def require_own_folder(self) -> None:
        """Refuse to take part as a real device that is not set up, or is not wanted."""
        if not (self.name and self.settings.data_dir):
            raise FedsenseError("""start it with --node-config "device-id='NAME' data-dir='FOLDER'".""")
        if Path(self.settings.label_file or "").expanduser().is_absolute():
            raise FedsenseError("on a real device, label-file must name a file within its data-dir.")
        self._require_included()

    def _require_included(self) -> None:
        """An excluded device sends nothing of its data, not even at the roll call."""
        if self.settings.excludes(self.name):
            raise FedsenseError("exclude-devices names it.")
