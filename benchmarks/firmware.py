"""Building exported C for this machine and for an emulated Cortex-M4F, and running it on rows of samples."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.arrays import Array

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Werror"]
CORTEX_M4F = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "--specs=nano.specs"]
BOARD = Path(__file__).with_name("board")
# With `-icount shift=0` an instruction takes a nanosecond, and the board's timer ticks at 25 MHz.
INSTRUCTIONS_A_TICK = 40


def build(folder: Path, *flags: str) -> Path:
    """Compile a folder's example for this machine."""
    command = [
        os.environ.get("CC", "cc"),
        "-O2",
        *STRICT,
        *flags,
        *folder.glob("*.c"),
        "-lm",
        "-o",
        folder / "example",
    ]
    subprocess.run(command, check=True)
    return folder / "example"


def labels_from(program: Path, rows: Array, *arguments: str) -> list[str]:
    """Return what the example prints for (samples, channels) rows."""
    text = "".join(",".join(map(repr, row)) + "\n" for row in rows.astype(np.float32).tolist())
    done = subprocess.run([program, *arguments], input=text.encode(), stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().splitlines()


class OnBoard(NamedTuple):
    """Bytes of flash and of RAM with the stack, the most instructions for a sample, and the labels."""

    flash: int
    ram: int
    instructions: int
    labels: list[int]


def on_board(folder: Path, rows: Array, *flags: str) -> OnBoard:
    """Run the folder's `fedsense.c` on QEMU's MPS2 board. The sizes include the few lines that drive it."""
    image, sources = folder / "board.elf", [folder / "fedsense.c", BOARD / "main.c"]
    linking = ["-nostartfiles", "-ffunction-sections", "-Wl,--gc-sections", "-T", BOARD / "board.ld", "-lm"]
    subprocess.run(
        ["arm-none-eabi-gcc", "-O2", *CORTEX_M4F, *flags, "-I", folder, *sources, *linking, "-o", image],
        check=True,
    )
    sizes = subprocess.check_output(["arm-none-eabi-size", image], text=True).splitlines()[1]
    code, data, zeroed = map(int, sizes.split()[:3])
    rows.astype("<f4").tofile(folder / "samples.bin")
    emulator = [
        "qemu-system-arm",
        "-M",
        "mps2-an386",
        "-display",
        "none",
        "-nic",
        "none",
        "-icount",
        "shift=0",
    ]
    said = subprocess.run(
        [*emulator, "-semihosting", "-kernel", image.name],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
        timeout=600,
    ).stderr
    *labels, ticks, stack = map(int, re.findall(r"^\d+$", said, re.MULTILINE))
    return OnBoard(code + data, data + zeroed + stack, INSTRUCTIONS_A_TICK * ticks, labels)
