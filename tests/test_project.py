"""The project's declarations agree with its code."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import fedsense
from common.settings import KEYS
from fedsense.methods import METHODS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_every_setting_is_declared_to_flower_and_documented():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert config == dict.fromkeys(KEYS, "auto")
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    assert [key for key in KEYS if f"`{key}`" not in first_cells] == []


def test_every_method_and_public_name_is_documented():
    assert [name for name in METHODS if f"`{name}`" not in "".join(page.read_text() for page in PAGES)] == []
    reference = (ROOT / "docs/reference.md").read_text()
    assert all(getattr(fedsense, name) and f"| `{name}" in reference for name in fedsense.__all__)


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


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source):
    def run(*command):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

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
