"""The project's declarations agree with its code."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import fedsense
from common.settings import read_yaml
from fedsense import extend
from fedsense.config.keys import built_in_keys
from fedsense.extend import networks
from fedsense.registry import METHODS
from tests.helpers import ROOT, command
from tools.key_lists import current_texts

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def test_the_key_lists_are_current():
    for path, text in current_texts().items():
        assert path.read_text() == text, "run `make keys`"
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("settings.md", "research/keys.md"))
    assert all(f"| `{key}` |" in pages for key in config)


def test_every_released_key_is_still_a_key():
    released = read_yaml(ROOT / "tests/fixtures/format-1/recordings-run/config.yaml")
    assert len(released) > 80 and released.keys() <= set(built_in_keys())


@pytest.mark.parametrize("own", ["common/__init__.py", "strategies/__init__.py", "common.py"])
def test_a_users_package_that_shadows_ours_is_named(own):
    Path(own).parent.mkdir(exist_ok=True)
    Path(own).touch()
    Path("script.py").write_text("import fedsense")
    said = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stderr
    assert (
        f"{Path(own.split('/')[0]).absolute()} shadows fedsense's own package" in said and "Rename it" in said
    )


def test_every_method_and_public_name_is_documented():
    assert [name for name in METHODS if f"`{name}`" not in "".join(page.read_text() for page in PAGES)] == []
    reference = (ROOT / "docs/python.md").read_text()
    assert all(getattr(fedsense, name) and f"| `{name}" in reference for name in fedsense.__all__)
    assert all(
        f"| `{name}" in (ROOT / "docs/research/flower.md").read_text() for name in fedsense.flower.__all__
    )
    public = [*extend.__all__, *networks.__all__]
    assert [
        name for name in public if f"`{name}" not in (ROOT / "docs/research/plugins.md").read_text()
    ] == []


@pytest.mark.parametrize("name", ["simclr", "simsiam", "byol", "specloss", "orchestra", "fedali", "feddpa"])
def test_these_rivals_use_only_what_a_plug_in_may(name):
    text = (ROOT / f"fedsense/research/rivals/{name}.py").read_text()
    used = re.findall(r"from ((?:common|strategies|fed)\S*) import (\w+)", text)
    assert [
        each for each in used if not re.match(r"fedsense\.(extend|research\.rivals)", ".".join(each))
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_manuals_examples_print_what_it_says():
    run(sys.executable, ROOT / "examples/tutorial_data.py")
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("tutorial.md", "sites.md"))
    examples = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", pages, re.MULTILINE)
    assert len(examples) == 10
    for line, shown in examples:
        program, *words = shlex.split(line)
        said = Path(words[0]).read_text() if program == "cat" else command(*words)
        for expected in shown.splitlines():
            assert " ".join(expected.removesuffix("...").split()) in " ".join(said.split()), said
    page = (ROOT / "docs/python.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source):
    requirement = f"fedsense[simulation] @ git+file://localhost{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        requirement = f"{next(Path('dist').glob('*.whl'))}[simulation]"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    for engine in ("local", "ray"):
        assert "Finished 2 rounds" in run(
            "venv/bin/fedsense", "run", "--engine", engine, "strategy=feduhd", "num-rounds=2"
        )
    assert not list(Path("venv").glob("lib/*/site-packages/torch"))
    shutil.rmtree("venv")


@pytest.mark.slow
def test_the_base_install_at_its_lowest_versions(recordings):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [need.partition(",")[0].replace(">=", "==") for need in needs if ";" not in need]
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", ROOT, *lowest)
    for strategy in ("feduhd", "pooled"):
        settings = ("dataset=recordings", f"data-dir={recordings}", f"strategy={strategy}")
        run("venv/bin/fedsense", "run", *settings, f"output-dir={strategy}")
        assert Path(strategy, "report.html").exists()
        assert "standing" in run("venv/bin/fedsense", "evaluate", strategy, recordings)
    assert "Model is on" in run("venv/bin/fedsense", "fleet", "demo", "--devices", 1, "num-rounds=1")
    shutil.rmtree("venv")


def test_the_loop_and_the_reader_never_ask_whether_a_run_is_private():
    folders = ("runtime", "engines", "recordings", "review", "model/diary")
    paths = [path for folder in folders for path in (ROOT / "fedsense" / folder).rglob("*.py")]
    paths += [*(ROOT / "fedsense").glob("serv*.py"), ROOT / "fedsense/client_app.py"]
    paths += [path for package in ("strategies", "fedrepa_app") for path in (ROOT / package).rglob("*.py")]
    switch = re.compile(r"secure_sum|dp_(epsilon|delta|unit)|is_private")
    assert len(paths) > 100 and [path for path in paths if switch.search(path.read_text())] == []


def test_no_class_name_is_used_twice():
    packages = ("fedsense", "common", "strategies", "fedrepa_app", "feduhd_app")
    source = "".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))
    counts = Counter(re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []
