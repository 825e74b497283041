import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT

PYTHON = "{}.{}".format(*sys.version_info)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("micromamba")), reason="needs qemu-user and micromamba"
)
def test_a_64_bit_arm_device_agrees_with_this_machine(recordings):
    prefix, packages = Path("python").absolute(), Path("packages").absolute()
    wanted = (f"python={PYTHON}", "sysroot_linux-aarch64>=2.28", "libstdcxx")
    run(
        "micromamba",
        "create",
        "-y",
        "--no-pyc",
        "-p",
        prefix,
        "--platform",
        "linux-aarch64",
        "-c",
        "conda-forge",
        *wanted,
    )
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
    platforms = [
        f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", *(f"_2_{n}" for n in range(17, 35)))
    ]
    wheel = next(Path("dist").glob("*.whl"))
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--only-binary=:all:",
        *platforms,
        "--target",
        packages,
        wheel,
    )

    script = Path(shutil.copy(ROOT / "tests/arm_work.py", "."))
    # The processor of a Raspberry Pi 4.
    emulator = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", prefix / "aarch64-conda-linux-gnu/sysroot"]
    run(
        *emulator,
        prefix / "bin/python",
        script,
        recordings,
        "arm.npz",
        env=os.environ | {"PYTHONPATH": str(packages)},
    )
    run(sys.executable, script, recordings, "here.npz")
    arm, here = dict(np.load("arm.npz")), dict(np.load("here.npz"))
    assert arm.pop("machine") == "aarch64"
    for name, array in arm.items():
        np.testing.assert_allclose(
            array, here[name], rtol=0, atol=0.01 * ("probabilities" in name), err_msg=name
        )
    for folder in (prefix, packages):
        shutil.rmtree(folder)
