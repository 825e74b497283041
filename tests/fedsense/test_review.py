"""`fedsense review`: the real command, in a real browser where the page matters."""

import http.client
import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import fedsense
from fedsense.model.reading import plain_study
from fedsense.review.desk import Desk
from tests.days import TAUGHT, day, write, write_study
from tests.fedsense.model.test_diary import CLOCKS
from tests.helpers import FEDSENSE, lead_of, snapshot

TABLE = Path("study/<b>ann/reviewed-labels.csv")
expect.set_options(timeout=60_000)


@pytest.fixture
def unlabelled():
    write("study/<b>ann/a.csv", day([*TAUGHT, ("stairs", 60)], 9, "2026-05-04 10:00").drop(columns="label"))
    write("study/bob/a.csv", day(TAUGHT, 8).drop(columns="label"))


@contextmanager
def serving(*words):
    with subprocess.Popen(
        [*FEDSENSE, "review", *words, "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server, server.stdout.readline().split()[1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        path = shutil.which("chromium") or driver.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield driver.chromium.launch(executable_path=path)


def opened(browser, address):
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or pytest.fail(request.url))
    page.goto(address)
    expect(page.locator("#minutes")).to_contain_text("minutes labelled")
    return page


def press(page, *keys, until):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("body")).to_contain_text(until)


def seconds():
    return (fedsense.read("study")["label"].value_counts() / 12.5).round().to_dict()


@pytest.mark.processes
def test_looking_and_labelling_lose_nothing(unlabelled, browser):
    before = snapshot("study")
    with serving("study") as (server, address):
        page = opened(browser, address)
        assert page.locator("option").all_inner_texts() == ["<b>ann", "bob"]
        page.keyboard.type("a=<i>sit\n")
        area = page.locator(".u-over").bounding_box()
        page.mouse.move(area["x"] + area["width"] / 24, area["y"] + 40)
        page.mouse.down()
        page.mouse.move(area["x"] + area["width"] * 5 / 24, area["y"] + 40, steps=4)
        page.mouse.up()
        press(page, "1", until="Saved: =<i>sit")
        assert "'=<i>sit" in TABLE.read_text() and not page.locator("i, b").count()
        press(page, "[", "ArrowRight", "]", "1", until="1.1 minutes")
        assert seconds() == {"=<i>sit": 64}

        second = opened(browser, address)
        press(second, "ArrowUp", "[", "ArrowRight", "]", "Delete", until="0.9 minutes")
        assert seconds() == {"=<i>sit": 52}
        press(page, "u", until="Undone")
        press(page, "PageDown", "[", "ArrowLeft", "[", "0", until="Saved: none of these")
        press(page, *["ArrowUp"] * 12, "Escape", until="No stretch")
        single_samples = re.compile(r" (\d|10|11)$")  # how many points the view has
        expect(page.locator("body")).to_have_attribute("data-shown", single_samples)

        server.kill()
        press(page, "[", "ArrowRight", "ArrowRight", "]", "1", until="Not saved")
        expect(page.locator("#error")).to_contain_text("The server has stopped")
    assert before.items() < snapshot("study").items()
    with serving("study") as (_, address):
        page = opened(browser, address)
        expect(page.locator("#activities")).to_contain_text("=<i>sit")
        assert seconds() == {"=<i>sit": 64}
        TABLE.rename("moved.csv")
        TABLE.mkdir()
        press(page, "[", "ArrowRight", "]", "1", until="Not saved")
        expect(page.locator("#error")).to_contain_text("reviewed-labels.csv")


@pytest.mark.processes
@pytest.mark.slow
def test_a_model_leads_and_only_the_random_stretches_score(browser):
    fedsense.run(write_study(Path("study")), output_dir="run")
    for number in range(3):
        write(f"study/q{number}/a.csv", day(TAUGHT, 10 + number).drop(columns="label"))
    with serving("run", "study") as (_, address):
        page = opened(browser, address)
        press(page, "n", until="The model says")
        for done in range(1, 5):
            press(page, "Enter", until=f"{done / 6:.1f} minutes")
        press(page, until="This one is random")
        press(page, "1", until="0.8 minutes")
    rows = pd.concat(map(pd.read_csv, Path("study").rglob("reviewed-labels.csv")))
    assert sorted(rows["chosen by"]) == ["chance", *["model"] * 4]
    assert (rows["end"] - rows["start"]).tolist() == pytest.approx([10] * 5)
    settings = {"strategy": "pooled", "data_dir": "study", "window": 32}
    first = json.loads(Path("run/summary.json").read_text())
    again = fedsense.run(**settings, init_model="run", output_dir="again").summary
    assert again["seconds_scored"] - first["seconds_scored"] == pytest.approx(10, abs=0.5)
    assert (
        again["init_model_score"]["was_learnt"]
        and "which it had learnt" in Path("again/report.html").read_text()
    )
    write("study/new/a.csv", day(TAUGHT, 20))
    score = fedsense.run(**settings, init_model="again").summary["init_model_score"]
    assert score["seconds"] == pytest.approx(180, abs=3) and not score["was_learnt"]
    assert score["earlier"] == pytest.approx(fedsense.evaluate("again", "study/new")["accuracy"], abs=0.01)


@pytest.mark.processes
@pytest.mark.slow
def test_naming_a_typical_stretch_names_its_cluster(unlabelled, browser):
    fedsense.run(
        strategy="feduhd", data_dir="study", window=32, num_clusters=4, num_rounds=3, output_dir="run"
    )
    with serving("run", "study") as (_, address):
        page = opened(browser, address)
        page.keyboard.type("aresting\n")
        press(page, "n", until="This is typical of cluster-")
        cluster = int(page.locator("#status").inner_text().split("cluster-")[1][0])
        press(page, "1", until="Saved")
        assert fedsense.load_model("run").labels[cluster] == "resting"
        assert "1 of its 4 clusters have names" in lead_of("run")
        press(page, "u", until="Undone")
        assert "resting" not in fedsense.load_model("run").labels


@pytest.mark.processes
def test_nobody_else_gets_in(unlabelled):
    with serving("study") as (_, address):
        url = urlsplit(address)

        def status(path, method="GET", **headers):
            connection = http.client.HTTPConnection("127.0.0.1", url.port)
            connection.request(method, path, "{}" if method == "POST" else None, headers)
            return connection.getresponse().status

        assert url.hostname == "127.0.0.1"
        ours = {"Origin": f"http://{url.netloc}"}
        assert status(url.path) == status(f"{url.path}study", "POST", **ours) == 200
        assert status(f"{url.path}view", "POST", **ours) == 400
        refused = [
            status("/"),
            status("/guess/study", "POST", **ours),
            status(url.path, Host=f"other.test:{url.port}"),
            status(f"{url.path}study", "POST"),
            status(f"{url.path}study", "POST", Origin="http://other.test"),
            status(f"{url.path}../server.py"),
            status(f"{url.path}_signal", "POST", **ours),
        ]
        assert set(refused) == {403}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_label_lands_on_the_rows_that_were_shown(clock):
    rows = day(TAUGHT, 1).drop(columns="label")
    write("study/ann/a.csv", rows.assign(time=CLOCKS[clock](rows["time"])))
    desk = Desk(plain_study("study/ann", {}), None, print)
    tape = desk._ready(0).tape
    for first, end, name in ((1500, 2000, "late"), (100, 600, "early"), (200, 300, "within")):
        desk.label(0, *tape.range_of(first, end), name)
    wanted = pd.Series("", rows.index)
    wanted[1500:2000], wanted[100:600], wanted[200:300] = "late", "early", "within"
    assert fedsense.read("study")["label"].fillna("").tolist() == wanted.tolist()


def test_a_wide_view_keeps_every_peak_and_gap(monkeypatch):
    monkeypatch.setattr("fedsense.review.tape.MOST_READ_BUCKETS", 4)
    rows = day([("walk", 1200)]).drop(index=range(5000, 9000))
    rows.loc[12_000, "acc_x"] = 3.5
    write("study/ann/a.csv", rows)
    desk = Desk(plain_study("study", {}), None, print)
    for start, end in ((0, 1200), (950, 970)):
        places, values, *_ = desk.view(0, start, end, 20)["data"]
        assert max(filter(None, values)) == 3.5 and len(places) <= 46
        assert values.count(None) == (start == 0)
