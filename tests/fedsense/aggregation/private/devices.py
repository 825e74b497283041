"""Enrolled devices with folders of their own, on the in-process grid."""

from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict

from common.settings import Settings
from fedsense.aggregation.private.messages import RECORD
from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import LocalGrid
from fedsense.fleet.folder import add_devices, write_fleet
from fedsense.fleet.plan import make_plan
from fedsense.fleet.synthetic import write_recording
from fedsense.runtime.enrolled import Enrolled
from fedsense.runtime.node import Node
from fedsense.runtime.superlink_files import removed_devices
from fedsense.runtime.wire import Refusal, StepConfig
from fedsense.serve import serve

SETTINGS = {"strategy": "feduhd", "dataset": "recordings", "num-rounds": 3, "join-timeout": 0}
SMALL = {"num-clusters": 4, "dimension": 64}


class Devices:
    def __init__(self, count):
        self.names, self.configs = [], []
        write_fleet(Path("fleet"), make_plan("localhost", "fleet", "grpc", None), [])
        self.add(count)

    def add(self, count):
        names = [f"d{len(self.names) + number}" for number in range(count)]
        add_devices(Path("fleet"), names)
        self.names += names
        files = {"data-dir": "data", "state-dir": "state", "model-dir": ".", "policy": "policy.toml"}
        files |= {"authority": "ca.crt", "node-key": "node.key"}
        self.configs += [
            {"device-id": name} | {key: str(self.folder(name) / file) for key, file in files.items()}
            for name in names
        ]
        for name in names:
            write_recording(self.folder(name) / "data/day.csv", int(name[1:]))
            (self.folder(name) / "policy.toml").write_text("require-secure-sum = false")

    def folder(self, name):
        return Path("fleet/devices", name)

    def node(self, name, **settings):
        config = self.configs[self.names.index(name)]
        return Node(Context(1, 2, config, RecordDict(), {}), Settings.parse(settings))

    def run(self, handler=app, **settings):
        """Return the summary. `self.said` has the notes, and `self.pushes` each exchange's kind."""
        events, self.pushes = [], []
        pushes = self.pushes

        class Grid(LocalGrid):
            def push_messages(self, messages):
                pushes.append(messages[0].metadata.message_type)
                return super().push_messages(messages)

        asked = SETTINGS | {key.replace("_", "-"): value for key, value in settings.items()}
        asked = (SMALL if asked["strategy"] == "feduhd" else {}) | asked
        grid = Grid(self.configs, [handler])
        try:
            roster = Path("fleet/server/roster.json").read_bytes()
            enrolled = Enrolled({}, roster, True, partial(removed_devices, Path("fleet/server")))
            return serve(grid, resolve_settings(asked), events.append, report=False, enrolled=enrolled)
        finally:
            grid.close()
            self.said = " ".join(event["text"] for event in events if event["event"] == "note")


def place_of(message):
    """Return a message's round and its kind."""
    server_round = StepConfig.read(message.content).server_round if "step-config" in message.content else None
    return server_round, message.metadata.message_type


def is_sealed(message):
    return RECORD in message.content


def silencing(is_silent):
    """Return a handler under which a device does nothing if is_silent(name, round, kind)."""

    def handler(message, context):
        if is_silent(context.node_config["device-id"], *place_of(message)):
            return Message(Refusal("it has dropped").to_error(), reply_to=message)
        return app(message, context)

    return handler


def write_site(folder, wearers):
    for wearer in wearers:
        write_recording(Path(folder, f"P{wearer:03}", "day.csv"), wearer)
    rows = "".join(f"P{wearer:03},{'control' if wearer % 2 else 'exercise'}\n" for wearer in wearers)
    Path(folder, "participants.csv").write_text(f"participant_id,arm\n{rows}")
