"""Enrolled devices on the in-process grid, of which only one is ever online."""

from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from flwr.app import Context, RecordDict

from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import LocalGrid
from fedsense.flower_private import content_bytes, content_of, with_id
from fedsense.runtime.enrolled import Enrolled
from fedsense.runtime.superlink_files import names_by_key, removed_devices
from fedsense.serve import serve
from fedsense.store.server_state import ServerState
from tests.fedsense.aggregation.private.devices import SMALL, Devices

SERVER = Path("fleet/server")


class PowerCut(BaseException):
    """The server's machine goes down."""


class Shifts(Devices, LocalGrid):
    """A device stays online until it has had nothing to do for a moment. Then the next one's shift begins.

    `deliver(device, reply)` may return False to lose a reply, which ends the device's shift.
    """

    def __init__(self, size):
        Devices.__init__(self, size)
        LocalGrid.__init__(self, [], [app])
        self.off, self.deliver = set(), lambda device, reply: True
        self.visits, self.uploads = Counter(), []
        self._shift, self._idle, self._worked, self._replies, self._ids = 0, 0, None, {}, count()

    @property
    def enrolled(self):
        roster = (SERVER / "roster.json").read_bytes()
        return Enrolled(
            names_by_key(SERVER), roster, True, partial(removed_devices, SERVER), ServerState(SERVER)
        )

    def get_nodes(self):
        self._idle += 1
        self._shift += self._idle > 3
        self._idle %= 4
        name = self.names[place := self._shift % len(self.names)]
        keys = [key for key, own in self._keys.items() if own == name and name not in self.off]
        return [SimpleNamespace(node_id=place + 2, public_key=k, last_activated_at=self._shift) for k in keys]

    def push_messages(self, messages):
        (message,) = messages
        key, node = str(next(self._ids)), message.metadata.dst_node_id
        name, self._idle = self.names[node - 2], 0
        self.visits[name] += self._worked != self._shift
        self._worked = self._shift
        reply = app(with_id(message, key), Context(1, node, self.configs[node - 2], RecordDict(), {}))
        if reply.has_content():
            reply.content = content_of(content_bytes(reply.content))
            self.uploads += [(name, array.data) for array in reply.content.get("arrays", {}).values()]
        if self.deliver(name, reply):
            self._replies[key] = reply
        else:
            self._shift += 1
        return [key]

    def pull_messages(self, message_ids):
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def collect(self, **settings):
        """Return the summary of a run under collect-for. `self.said` has all that it said."""
        events, self._keys = [], names_by_key(SERVER)
        asked = {"collect-for": "1h", "output-dir": "run", "strategy": "pooled"}
        asked |= {key.replace("_", "-"): value for key, value in settings.items()}
        asked = resolve_settings((SMALL if asked["strategy"] == "feduhd" else {}) | asked, on_fleet=True)
        try:
            ServerState(SERVER).note_run(asked.output_dir)
            return serve(self, asked, events.append, enrolled=self.enrolled)
        finally:
            self.said = " ".join(event["text"] for event in events if "text" in event)
