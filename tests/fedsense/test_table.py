"""`fedsense table`, against statsmodels on the pooled rows."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fedsense
from common.errors import FedsenseError
from fedsense.aggregation.private.sums import MaskedSum
from fedsense.client_app import app
from fedsense.runtime.wire import StepConfig
from fedsense.tables.asking import table_overrides
from tests.days import day, write
from tests.fedsense.aggregation.private.devices import Devices, silencing
from tests.fedsense.fleet.real import Fleet
from tests.helpers import ROOT, cli, command

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SITES = ("north", "south", "west")
ALLOWED = 'table-columns = ["score", "arm", "born", "device", "enmo_mg"]\nrequire-secure-sum = true'


def people(count=36, seed=0):
    rng = np.random.default_rng(seed)
    numbers = np.arange(count)
    rows = pd.DataFrame({"participant_id": [f"{number:03}" for number in numbers]})
    rows["device"] = np.array(SITES)[3 * numbers // count]
    rows["arm"] = np.array(["control", "exercise", "pilates"])[
        numbers % np.where(rows["device"] == "west", 2, 3)
    ]
    rows["born"] = rng.integers(1940, 2000, count)
    rows["dose"] = rng.normal(0, 10.0 ** rng.integers(-3, 4), count)
    rows["score"] = (
        rng.normal(0, 5, count) + 7 * (rows["arm"] == "exercise") - 0.2 * rows["born"] + 1e6 * seed
    )
    return rows


def write_site(folder, rows, recorded=1, **how):
    for name in rows["participant_id"][:recorded]:
        bouts = [("sit", 30), ("walk", 20 + int(name) % 7 * 5), ("run", 20)]
        write(Path(folder, name, "day.csv"), day(bouts, int(name), "2026-05-04 10:00"))
    rows.drop(columns="device").to_csv(Path(folder, "participants.csv"), index=False, **how)


def write_study(rows, **how):
    for site, own in rows.groupby("device"):
        write_site(Path("study", site), own, **how)


def table(formula, **settings):
    return fedsense.table(formula, data_dir="study", **settings)


def assert_ols(found, formula, rows):
    fit = smf.ols(formula, rows).fit(method="qr")
    wanted = pd.concat([fit.params, fit.bse, fit.conf_int(), fit.pvalues], axis=1)
    assert list(found) == ["term", "estimate", "se", "low", "high", "p"]
    assert sorted(found["term"]) == sorted(wanted.index)
    np.testing.assert_allclose(found.set_index("term").loc[wanted.index], wanted, rtol=1e-6, atol=1e-12)
    return fit


@pytest.mark.parametrize(
    ("seed", "formula"),
    list(enumerate(["score ~ 1", "score ~ arm", "score ~ arm + born + device", "score ~ arm * born + dose"])),
)
def test_it_equals_least_squares_on_the_complete_cases(seed, formula):
    rows = people(seed=seed)
    rows.loc[[4, 17], "score"] = rows.loc[29, "born"] = np.nan
    write_study(rows, na_rep="n/a")
    found, means = table(formula, secure_sum=bool(seed % 2))
    fit = assert_ols(found, formula, rows)
    used = rows.loc[fit.fittedvalues.index]
    for level in means.query("column == 'arm'").itertuples():
        alike = used.assign(arm=level.level, born=used["born"].mean(), dose=used["dose"].mean())
        assert level.n == (used["arm"] == level.level).sum()
        assert level.mean == pytest.approx(fit.predict(alike).mean(), rel=1e-9)


def test_a_spreadsheet_as_people_keep_it():
    rows = people()
    write_study(rows)
    kept = rows.query("device == 'south'").assign(arm=lambda own: own["arm"].str.upper() + " ")
    write_site("study/south", kept.rename(columns={"born": "Born "}), sep=";", decimal=",")
    found = table("score ~ Arm + born").table
    assert_ols(
        found.assign(term=found["term"].str.replace(r"(?<=T\.)\w+", lambda m: m[0].lower(), regex=True)),
        "score ~ arm + born",
        rows,
    )


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (
            "score ~ arm",
            {"arm": lambda r: r["arm"].mask(r.index == 3, "placebo")},
            r"arm \(placebo\) has fewer",
        ),
        (
            "score ~ arm + sex",
            {"sex": lambda r: np.where(r.index < 4, "f", "m")},
            "pair of levels of arm and sex",
        ),
        ("score ~ dose", {"dose": lambda r: 5 + 2 * (r.index < 2)}, "In 'dose', fewer than 3"),
        ("score ~ 1", {"score": lambda r: 9.5 * (r.index < 1)}, "In 'score', fewer than 3"),
        ("score ~ arm * dose", {"dose": lambda r: 1 * (r.index < 4)}, "In 'arm:dose'"),
        ("score ~ arm * device * born", {}, "18 terms"),
        ("score ~ born + dose", {"dose": lambda r: (2026 - r["born"]) / 10}, "'dose' is collinear"),
        (
            "score ~ born",
            {"born": lambda r: r["born"].astype(str).mask(r["device"] == "west", "old")},
            "'born' is",
        ),
        ("score ~ born", {"born": lambda r: r["born"].map("{:,}".format)}, "such as 1,234"),
        ("arm ~ born", {}, "'arm' is words"),
        ("score ~ height", {}, "No participant has height"),
    ],
)
def test_what_would_mislead_or_show_the_few_is_refused(formula, change, message):
    write_study(people().assign(**change))
    with pytest.raises(FedsenseError, match=message):
        table(formula, output_dir="out")
    assert not list(Path("out").glob("[!.]*"))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ open('made', 'w')",
        "y ~ {x}",
        "y ~ `x`",
        "y ~ np.log(x)",
        "y ~ C (x)",
        "y ~ x ** 9",
        "y ~ x +",
        "y",
        "y ~ y",
    ],
)
def test_a_formula_is_never_code(formula):
    with pytest.raises(FedsenseError, match="Write the formula like"):
        table(formula)


@pytest.mark.slow
def test_an_activitys_minutes_are_those_of_the_diary(monkeypatch):
    rows = people(12)
    write_study(rows.assign(arm=np.where(rows.index % 2, "<b>", "=a")), recorded=4)
    Path("study/west/011/day.csv").unlink()
    fedsense.run(strategy="pooled", data_dir="study", window=32, output_dir="run")
    command("diary", "run", "study", "valid-hours=0.01")
    asked = ["walk_minutes ~ arm", "--model", "run", "data-dir=study", "valid-hours=0.01"]
    assert "has learnt from 11 of those" in cli("table", *asked).stderr
    summary = pd.read_csv("diary/summary.csv")
    summary["arm"] = np.where(summary["participant"] % 2, "<b>", "=a")
    assert_ols(pd.read_csv("table/table.csv"), "walk_minutes ~ arm", summary)
    assert pd.read_csv("table/means.csv")["level"].tolist() == ["<b>", "'=a"]
    methods, page = (Path("table", name).read_text() for name in ("methods.md", "table.html"))
    assert "Enrolled: 12\n- Analysed: 11\n- Excluded for no readable recording: fewer than 3" in methods
    assert "How far to trust" in page and "<b>" not in page
    assert not any(re.search(r"\b011\b", path.read_text()) for path in Path("table").glob("*.[mj]*"))
    monkeypatch.setattr("fedsense.model.diary.diary.Diary.wearer", None)
    command("table", *asked, "-o", "again")


@pytest.fixture
def fleet():
    fleet = Devices(3)
    for name, (_, own) in zip(fleet.names, people().groupby("device"), strict=True):
        (fleet.folder(name) / "data/day.csv").unlink()
        write_site(fleet.folder(name) / "data", own)
        (fleet.folder(name) / "policy.toml").write_text(ALLOWED)
    return fleet


def ask(fleet, formula, handler=app):
    overrides = table_overrides(formula, None, {"secure-sum": True}, is_simulated=False)
    return pd.DataFrame(fleet.run(handler, **overrides, num_rounds=1)["table"])


def test_a_table_that_differs_by_one_or_two_people_is_refused(fleet):
    assert_ols(ask(fleet, "score ~ arm"), "score ~ arm", people())
    ask(fleet, "score ~ born")
    north = people().query("device == 'north'")
    for rows, cause in (
        (north[:-2], "in only one of the two"),
        (north.replace({"score": {north["score"][0]: 1}}), "other values"),
    ):
        write_site(fleet.folder("d0") / "data", rows)
        with pytest.raises(FedsenseError, match=cause):
            ask(fleet, "score ~ arm")
    write_site(fleet.folder("d0") / "data", north[:-3])
    assert_ols(ask(fleet, "score ~ arm"), "score ~ arm", people().drop([9, 10, 11]))


def test_sites_of_format_4_remember_their_table(fleet):
    shutil.copytree(ROOT / "tests/fixtures/format-4/table", ".", dirs_exist_ok=True)
    north = people().query("device == 'north'")
    write_site(fleet.folder("d0") / "data", north[:-1])
    with pytest.raises(FedsenseError, match="in only one of the two"):
        ask(fleet, "score ~ arm")
    write_site(fleet.folder("d0") / "data", north)
    assert_ols(ask(fleet, "score ~ arm"), "score ~ arm", people())


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("least-peers = 2", "does not list score, arm in table-columns"),
        (f'unit = "window"\ntotal-epsilon = 9\n{ALLOWED}', "requires noise"),
    ],
)
def test_a_policy_decides(fleet, policy, message):
    (fleet.folder("d1") / "policy.toml").write_text(policy)
    with pytest.raises(FedsenseError, match=f"d1: its policy {message}"):
        ask(fleet, "score ~ arm")


def test_no_part_of_the_fleet_is_unmasked_and_no_product_leaves_before_the_guards(fleet, monkeypatch):
    pools = []
    opened = MaskedSum._open_pool
    monkeypatch.setattr(
        MaskedSum, "_open_pool", lambda own, *more: (pools.append(more[0]), opened(own, *more))
    )
    with pytest.raises(FedsenseError, match="needs every device"):
        ask(fleet, "score ~ arm", silencing(lambda name, server_round, _: name == "d2" and server_round == 0))
    assert pools == [[("d0", "d1", "d2")]]
    steps = set()

    def spy(message, context):
        steps.add("step-config" in message.content and StepConfig.read(message.content).index)
        return app(message, context)

    north = people().query("device == 'north'")
    write_site(fleet.folder("d0") / "data", north.assign(arm=north["arm"].mask(north.index == 0, "rare")))
    with pytest.raises(FedsenseError, match="rare"):
        ask(fleet, "score ~ arm", spy)
    assert steps == {0, 1, 3}


@pytest.mark.processes
@pytest.mark.slow
@pytest.mark.parametrize(("devices", "how"), [(3, {}), (3, {"collect_for": "1h"}), (12, {})])
def test_a_real_fleet_gives_the_simulations_table(devices, how):
    rows = people(12)
    rows["arm"] = np.where(rows.index % 2, "a", "b")
    rows["device"] = rows["device"] if devices == 3 else rows["participant_id"]
    names = list(rows["device"].unique())
    settings = {"valid_hours": 0.01, **how}
    with Fleet(*names, is_secure=True) as real:
        for name, own in rows.groupby("device"):
            real.recording(name).unlink()
            write_site(real.recording(name).parent, own, recorded=4)
            (real.device_folder(name) / "policy.toml").write_text(ALLOWED)
        real.start_devices(*names)
        real.await_devices(*names)
        found = fedsense.table("enmo_mg ~ arm + born", superlink="fleet", output_dir="out", **settings)
    write_study(rows, recorded=4)
    for ours, theirs in zip(found, table("enmo_mg ~ arm + born", **settings), strict=True):
        pd.testing.assert_frame_equal(ours, theirs)
    assert json.loads(Path("out/summary.json").read_text())["counts"]["analysed"] == "12"


@pytest.mark.processes
@pytest.mark.slow
def test_ray_gives_it_too():
    write_study(people())
    assert_ols(table("score ~ arm + born", engine="ray").table, "score ~ arm + born", people())
