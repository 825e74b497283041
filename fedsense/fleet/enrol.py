"""The launcher's side of `fedsense fleet enrol`. ca.key is read here, and goes nowhere."""

import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from common.errors import FedsenseError
from common.names import natural_key
from fedsense.aggregation.private.enrolment import Application, Certificates, certify
from fedsense.aggregation.private.identity import in_der, read_authority
from fedsense.engines.control import Control
from fedsense.engines.flower_run import FlowerRun
from fedsense.fleet.register import own_control
from fedsense.runtime.enrolment import ENROL_KEY


def _authority(folder: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = load_pem_private_key((folder / "ca.key").read_bytes(), None)
    except (OSError, ValueError):
        raise FedsenseError(
            f"Enrolling needs the fleet's ca.key, and {folder} has none that can be read."
        ) from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or in_der(key.public_key()) != read_authority(
        folder / "server/ca.crt"
    ):
        raise FedsenseError(f"{folder / 'ca.key'} is another fleet's.")
    return key


def _hand_out(control: Control, certificates: Certificates) -> tuple[list[Application], list[str]]:
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        run = FlowerRun(control, Path(scratch), lambda _: None)
        found = run.follow({ENROL_KEY: certificates.model_dump_json()}, is_fleet=True)
    return [Application.model_validate_json(each) for each in found["applications"]], found["refusals"]


def enrol_devices(folder: Path) -> tuple[dict[str, str], list[str]]:
    """Enrol the fleet's devices that are online. Return each one's state, and any refusals."""
    authority, keys = _authority(folder), folder / "server/keys"
    with own_control(folder / "server") as control:
        applications, refusals = _hand_out(control, Certificates())
        certificates = certify([each for each in applications if not each.is_enrolled], authority, keys)
        if certificates.by_device:
            applications, refusals = _hand_out(control, certificates)
    states = {path.stem: "not enrolled: it did not answer" for path in keys.glob("*.pub")}
    for each in applications:
        if each.device in states:
            states[each.device] = (
                "enrolled" if each.is_enrolled else "not enrolled: its node key or ca.crt is another's"
            )
    return {device: states[device] for device in sorted(states, key=natural_key)}, refusals
