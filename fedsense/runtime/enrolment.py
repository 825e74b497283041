"""The server's side of `fedsense fleet enrol`. It only passes messages on."""

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.settings import Settings
from common.specs import BadPayloadError
from fedsense.aggregation.private.enrolment import Application, Certificates
from fedsense.aggregation.private.messages import RECORD
from fedsense.runtime.exchange import Request, exchange
from fedsense.runtime.wire import RunConfig

ENROL = "query.enrol"
ENROL_KEY = "launcher-enrol"  # in the run config, with a `Certificates`
SECONDS = 90


def collect(grid: Grid, certificates: str) -> dict[str, list[str]]:
    """On the server: pass the certificates on, and return the devices' applications and refusals."""
    run_config = RunConfig("enrol", Settings.parse({"strategy": "feduhd"})).to_record()
    content = RecordDict(
        {"run-config": run_config, RECORD: Certificates.model_validate_json(certificates).to_record()}
    )
    found: dict[str, list[str]] = {"applications": [], "refusals": []}
    for node, reply in exchange(
        grid, {node: Request(node, ENROL, content) for node in grid.get_node_ids()}, SECONDS
    ):
        if not isinstance(reply, Message):
            found["refusals"].append(f"{reply.device or f'node {node}'}: {reply.reason}")
            continue
        try:
            found["applications"].append(Application.read(reply.content).model_dump_json())
        except BadPayloadError as error:
            found["refusals"].append(f"node {node}: {error}")
    return found
