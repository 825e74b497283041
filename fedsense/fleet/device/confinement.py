"""What a resident device checks of the server's settings, before the installed app sees them.

`Node` puts the device's own folders in place of the server's. A method or a data set is a name in
our tables or in an installed package's entry points, and never a module's.
"""

import os
from pathlib import Path

from flwr.app import Context, Message

from common.errors import FedsenseError
from common.options import given
from common.specs import BadPayloadError
from fedsense.client_app import app
from fedsense.config.resolve import parse_settings
from fedsense.runtime.node import Node
from fedsense.runtime.wire import Refusal, RunConfig


def confined_app(message: Message, context: Context) -> Message:
    """Answer as the ClientApp does, unless the run asks for what this device must not or cannot do."""
    try:
        node = Node(context, RunConfig.read(message.content).settings)
        _require_known(node)
        _require_own_weights(node)
    except (FedsenseError, BadPayloadError) as error:
        name = str(context.node_config.get("device-id", "")) or None
        return Message(Refusal(str(error), name).to_error(), reply_to=message)
    os.environ.setdefault("HF_HOME", str(node.cache.root / "huggingface"))
    return app(message, context)


def _require_known(node: Node) -> None:
    """A key from a later fedsense, or from a plug-in that is not here, must not be passed over in silence."""
    try:
        parse_settings(given(node.settings.flat()))
    except FedsenseError as error:
        raise FedsenseError(f"install the server's fedsense and plug-ins on it. {error}") from None


def _require_own_weights(node: Node) -> None:
    data, weights = node.settings.data_dir, node.settings.encoder_weights
    folder = data and (data.parent if data.is_file() else data)
    if weights and not (folder and Path(os.path.normpath(weights)).is_relative_to(folder)):
        raise FedsenseError("on a real device, encoder-weights must name a file within its data-dir.")
