import io
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedsense
from benchmarks.firmware import build, labels_from, on_board
from common.settings import Settings
from fedsense.model.c.source import packed
from fedsense.research.datasets import watch
from tests.days import RATE, TAUGHT, WINDOW, day, write_study
from tests.helpers import ROOT, command, make_windows, train

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
SANITISERS = ("-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
AXES = ["acc_x", "acc_y", "acc_z"]


def exported(model, *settings):
    command("export", model, "--format", "c", "-o", "c", "--force", *settings)
    return build(Path("c"), *SANITISERS)


def rows_of(windows):
    return windows.transpose(0, 2, 1).reshape(-1, windows.shape[1])


def agreement(folder, windows):
    said = labels_from(exported(folder, f"stride={windows.shape[2]}"), rows_of(windows))
    assert len(said) == len(windows)
    return np.mean(said == fedsense.load_model(folder).predict(windows))


@pytest.fixture(scope="module")
def new_people():
    return watch.load(Settings(), for_features=False).test.x


def test_numbers_are_packed_from_the_lowest_bit():
    # -4, 3 and 1 become 000, 111 and 101.
    assert packed(np.array([[-4, 3, 1]]), 3).tolist() == [0b101_111_000]


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "pooled"},
        {"strategy": "feduhd", "orientation": "any"},
        pytest.param({"strategy": "pooled", "orientation": "any"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "feduhd", "preset": "paper"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "pooled", "dp-epsilon": 4, "dp-unit": "window"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "feduhd", "dp-epsilon": 4, "dp-unit": "window"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_it_gives_pythons_labels_on_real_windows(new_people, settings):
    run = train(settings, partition="subject")["output_dir"]
    noise = np.random.default_rng(0).normal(size=new_people[:10].shape)
    strange = np.concatenate([30 * new_people[::40], noise, np.full_like(noise[:1], 0.3)]).astype("f")
    assert "unknown" in fedsense.load_model(run).predict(strange) or "dp-epsilon" in settings
    assert agreement(run, np.concatenate([new_people[::2], strange])) >= 0.995


@pytest.mark.parametrize("strategy", ["pooled", pytest.param("feduhd", marks=pytest.mark.slow)])
def test_over_time_it_gives_what_merge_does(taught, strategy):
    run = (
        taught
        if strategy == "pooled"
        else fedsense.run(write_study("study"), strategy=strategy, num_rounds=3).output_dir
    )
    bouts = [
        ("walk", 50),
        ("run", 2),
        ("walk", 30),
        ("stairs", 60),
        ("table", 200),
        ("sit", 40),
        ("table", 3700),
    ]
    rows, model = day([*bouts, *TAUGHT], seed=9), fedsense.load_model(run)
    found = list(model.predict_recording(io.StringIO(rows.to_csv(index=False)), merge=True))
    program = exported(run)
    said = np.array(labels_from(program, rows[AXES].to_numpy(), "--merge"))
    middles = (np.arange(len(said)) + 1) * WINDOW / 2 / RATE
    expected = np.array([each.label for each in found])[
        np.searchsorted([each.end for each in found], middles)
    ]
    assert {"not-worn", "walk", "run", "sit"} <= set(said) and len(said) == len(rows) // (WINDOW // 2) - 1
    assert (said != expected).sum() <= 2
    assert (said[:150] != labels_from(program, rows[AXES][:3000].to_numpy())[:150]).any()


def test_any_label_stays_text_in_an_adapted_model(pooled, wearer):
    names = ['a "b" \\', "*/ #error ??/", "%s%n", "Gehen über 歩く1"]
    model = fedsense.load_model(pooled).adapt(wearer[0], [None] * 40 + ["own"] * 5)
    fedsense.Model(replace(model._stored, names=(*names, "$own"))).save("model.safetensors")
    assert agreement("model.safetensors", wearer[0]) == 1
    assert Path("c/fedsense.c").read_bytes().isascii()


@pytest.mark.parametrize("name", ["pooled", "feduhd"])
def test_a_model_of_format_2_is_exported(name, wearer):
    model = fedsense.load_model(path := ROOT / f"tests/fixtures/format-2/models/{name}.safetensors")
    assert agreement(path, wearer[0][:, :, : model.sample_shape[1]]) == 1


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
def test_a_vector_is_a_window_of_one_row(strategy):
    x = np.load(make_windows("vectors.npz", shape="vectors"))["x_test"]
    run = train(strategy=strategy, dataset="arrays", data_dir="vectors.npz", num_clients=3)["output_dir"]
    x = np.concatenate([x, 100 * x[:2]])
    assert labels_from(exported(run), x) == fedsense.load_model(run).predict(x).tolist()


@pytest.mark.parametrize(("channels", "steps"), [(1, 9), (14, 51)])
def test_any_shape_and_a_stride_that_skips_rows(channels, steps):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    x = (rng.normal(size=(90, channels, steps)).cumsum(axis=2) * (1 + y[:, None, None])).astype("f")
    np.savez("x.npz", x_train=x, y_train=y)
    run = train(strategy="pooled", dataset="arrays", data_dir="x.npz", num_clients=3)["output_dir"]
    program = exported(run, f"stride={2 * steps}")
    assert labels_from(program, rows_of(x)) == fedsense.load_model(run).predict(x[::2]).tolist()


def test_the_example_reads_a_saved_file_and_refuses_other_columns(taught):
    program, rows = exported(taught), day([("walk", 20)])
    clean = labels_from(program, rows[AXES].to_numpy())

    def run(text):
        return subprocess.run([program], input=text.encode(), capture_output=True)

    saved = "\ufeff" + rows[AXES].to_csv(index=False, lineterminator="\r\n").upper() + ",,\r\n\r\n"
    assert run(saved).stdout.decode().split() == clean == ["walk"] * 14
    for text in (
        rows[AXES[::-1]].to_csv(index=False),
        rows[["time", *AXES]].to_csv(index=False, header=False),
        rows[AXES].to_csv(index=False, header=False, sep=";", decimal=","),
        "1,2," + "3" * 10_000,
    ):
        done = run(text)
        assert (done.returncode, done.stdout) == (1, b"") and b"Line 1 is not 3 numbers" in done.stderr


@pytest.mark.parametrize("value", [np.nan, 3e38, 1e14])
def test_a_bad_value_costs_only_its_windows(taught, value):
    rows, program = day([("walk", 60)])[AXES].to_numpy(copy=True), exported(taught)
    rows[100, 1] = value
    assert [at for at, label in enumerate(labels_from(program, rows)) if label != "walk"] == [5, 6]
    assert labels_from(program, rows, "--merge")[8:] == ["walk"] * 37


def test_what_cannot_be_exported_is_refused_and_nothing_is_replaced(taught):
    def refused(*arguments):
        with pytest.raises(fedsense.FedsenseError) as error:
            command("export", *arguments, "--format", "C", "-o", "c")
        return str(error.value)

    assert re.search("strategy=pooled.*onnx", refused(ROOT / "tests/fixtures/format-1/fedrepa"))
    assert "does not resample" in refused(taught, "sample-rate=100") and "fixed by" in refused(
        taught, "window=8"
    )
    assert not Path("c").exists()
    Path("c").mkdir()
    Path("c/example.c").write_text("mine")
    assert "exists" in refused(taught) and list(Path("c").iterdir()) == [Path("c/example.c")]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_sketch_links_as_arduino_would_build_it(taught):
    command("export", taught, "--format", "c", "-o", "c")
    Path("sketch.cpp").write_text(
        "#include <math.h>\nstruct { void begin(long) {} void println(const char *) {} } Serial;\n"
        'unsigned long micros() { return 0; }\n#include "c/examples/Activity/Activity.ino"\n'
        "int main() { setup(); loop(); }\n"
    )
    subprocess.run(["cc", "-DARDUINO", "-c", "c/fedsense.c", "c/example.c"], check=True)
    subprocess.run(["c++", "-Wall", "-Werror", "-Ic", "sketch.cpp", "fedsense.o", "example.o"], check=True)
    assert subprocess.run(["./a.out"]).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")),
    reason="needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
)
@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
def test_it_fits_a_cortex_m4f_and_the_printed_sizes_are_true(new_people, strategy):
    run, windows = train(strategy=strategy, partition="subject")["output_dir"], new_people[::8]
    flash, ram = map(int, re.findall(r"about (\d+) KB", command("export", run, "--format", "c", "-o", "c")))
    found, model = on_board(Path("c"), rows_of(windows)), fedsense.load_model(run)
    labels = np.array([*dict.fromkeys(model.labels), "unknown"])
    assert (labels[found.labels[::2]] == model.predict(windows)).all()
    assert found.flash <= 96 * 1024 and found.ram <= 32 * 1024 and found.instructions <= 4e6
    assert abs(found.flash / 1024 - flash) < 4 and abs(found.ram / 1024 - ram) < 1.5
