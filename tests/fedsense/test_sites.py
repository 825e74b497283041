"""Sites that hold many participants."""

import shutil
from pathlib import Path

import pytest

import fedsense
from common.errors import FedsenseError
from fedsense.fleet import withdrawal
from tests.fedsense.aggregation.private.devices import Devices, write_site
from tests.helpers import assert_same_model, command, edit, lead_of, rows_of, slow, snapshot, train

SITES = {"north": range(3), "south": range(3, 6), "west": range(6, 9)}
POOLED = {"strategy": "pooled", "num-rounds": 1}
PATTERN = {"file-pattern": "{device}/{participant}/**"}


@pytest.fixture
def study():
    for site, wearers in SITES.items():
        write_site(Path("study", site), wearers)
    return Path("study")


@pytest.mark.parametrize("strategy", ["pooled", "feduhd", *slow("fedrepa")])
def test_sites_give_the_model_of_a_device_for_each_person(study, strategy):
    for person in study.glob("*/P*"):
        shutil.copytree(person, f"flat/{person.name}")
    settings = {"strategy": strategy, "num-rounds": 1 if strategy == "pooled" else 2, "dimension": 256}
    sites, people = (train(settings, data_dir=folder) for folder in (study, "flat"))
    assert_same_model(sites, people)
    assert (sites["participant_count"], sites["site_count"], people["site_count"]) == (9, 3, 0)
    assert (sites["accuracy"], sites["accuracy_counts"]) == (people["accuracy"], people["accuracy_counts"])


@pytest.mark.slow
def test_a_table_and_a_pattern_say_the_same(study):
    by_table = train(POOLED, data_dir=study)
    for table in study.glob("*/participants.csv"):
        table.unlink()
    assert_same_model(by_table, train(POOLED, PATTERN, data_dir=study))
    with pytest.raises(FedsenseError, match=r"set file-pattern='\{device\}/\{participant\}/\*\*'"):
        train(POOLED, data_dir=study)


@pytest.mark.slow
def test_the_page_counts_people_and_names_none(study):
    edit(study / "south/P004/day.csv", lambda rows: rows.assign(acc_y=0.0))
    summary = fedsense.run(POOLED, data_dir=study, secure_sum=True, output_dir="run").summary
    assert lead_of("run").startswith(
        f"3 sites, 9 participants; {summary['accuracy']:.0%} on new participants."
    )
    page = Path("run/report.html").read_text()
    assert "Worst person" in page and list(summary["suspect_devices"]) == ["south"]
    server = [content for path, content in snapshot("run").items() if "device-state" not in path.parts]
    assert not any(b"P00" in content for content in server)


@pytest.mark.slow
def test_only_a_site_knows_who_is_new(study):
    train(POOLED, data_dir=study, output_dir="run")
    write_site("later", range(20, 23))
    assert fedsense.evaluate("run", study / "north")["trained_on"] == ["P000", "P001", "P002"]
    assert fedsense.evaluate("run", study)["trained_on"][:2] == ["north/P000", "north/P001"]
    assert fedsense.evaluate("run", "later")["wearers_are_new"] is True
    shutil.copy("run/model.safetensors", ".")
    assert fedsense.evaluate("model.safetensors", study / "north")["wearers_are_new"] is None
    assert "not known" in command("evaluate", "model.safetensors", "later")


@pytest.mark.slow
def test_reading_and_the_diary_have_each_participant(study):
    train(POOLED, data_dir=study, output_dir="run")
    assert fedsense.read(study).groupby("device")["participant"].nunique().tolist() == [3, 3, 3]
    assert "participant" not in fedsense.read(study / "north/P000")
    command("diary", "run", study)
    wear = rows_of(Path("diary/wear.csv").read_text())
    assert [(row["device"], row["participant"]) for row in wear[2:4]] == [
        ("north", "P002"),
        ("south", "P003"),
    ]


def test_one_bad_file_costs_that_file(study):
    (study / "north/P001/broken.csv").write_text("a,b\nx,y\n")
    assert train(POOLED, data_dir=study)["participant_count"] == 9


@pytest.mark.parametrize("is_secure", [True, False])
@pytest.mark.slow
def test_a_withdrawn_participant_is_in_no_later_run_or_diary(study, is_secure):
    write_site(study / "north", [0, 1, 2, 9])
    settings = POOLED | {"secure-sum": is_secure, "cache-dir": "cache"}
    train(settings, data_dir=study, output_dir="run")
    kept = snapshot(study)
    with pytest.raises(FedsenseError, match="no participant 'P077'"):
        command("withdraw", study, "P001", "P077")
    before = set(Path("cache/entries").iterdir())
    said = command("withdraw", study, "p1", "cache-dir=cache")
    assert "north/P001/day.csv" in said and kept.items() < snapshot(study).items()
    assert before > set(Path("cache/entries").iterdir()) != set()
    continued = train(settings, data_dir=study, init_model="run")
    assert "who has withdrawn" in str(continued["warnings"]) and continued["participant_count"] == 9
    command("diary", "run", study / "north")
    assert "P001" not in Path("diary/days.csv").read_text()
    shutil.rmtree(study / "north/P001")
    assert_same_model(continued, train(settings, data_dir=study))
    with pytest.raises(FedsenseError, match="who has withdrawn"):
        train(strategy="feduhd", data_dir=shutil.copytree(study, "copy"), output_dir="clusters")
        command("withdraw", "copy", "P004")
        train(data_dir="copy", init_model="clusters")


@pytest.mark.slow
def test_on_a_fleet_the_leavers_group_waits_until_the_totals_are_deleted(monkeypatch):
    monkeypatch.setattr(withdrawal, "register_keys", lambda *_, **__: {})
    fleet = Devices(2)
    for number, name in enumerate(fleet.names):
        (fleet.folder(name) / "data/day.csv").unlink()
        write_site(fleet.folder(name) / "data", range(4 * number, 4 * number + 4))
    settings = {"strategy": "pooled", "num_rounds": 1, "secure_sum": True, "min_clients": 1}
    assert fleet.run(**settings)["participant_count"] == 8
    assert "--participant" in command("withdraw", fleet.folder("d0"), "P001")
    assert fleet.run(**settings)["participant_count"] == 4
    command("fleet", "remove", "fleet", "d0", "--participant", "--force")
    assert fleet.run(**settings)["participant_count"] == 7


def test_noise_for_participants_needs_no_more_than_one_site(study):
    noise = {"dp-epsilon": 50, "dp-unit": "participant", "classes": "sitting,standing,walking,running"}
    summary = train(POOLED, noise, data_dir=study, num_rounds=3, secure_sum=True)
    assert summary["privacy"]["unit"] == "participant" and "mean of 9 participants" in str(
        summary["warnings"]
    )
