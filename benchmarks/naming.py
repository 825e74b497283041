"""Usage: python -m benchmarks.naming MOTIONSENSE_DIR. Accuracy of FedUHD named from a few labelled windows.

Each seed trains on people 1 to 9, fills in `suggest`'s file with the labels in the recordings'
paths, names the clusters from that file alone, and predicts the windows of people 10 to 12.
"""

import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import fedsense
from common.store.model_file import StoredModel
from fedsense.model.naming import name_clusters
from fedsense.model.reading import reading_settings
from fedsense.model.suggest import suggest, write_suggestions

SETTINGS = {
    "strategy": "feduhd",
    "dataset": "recordings",
    "file-pattern": "{hidden}_{trial}/sub_{device}.csv",
    "sample-rate": 50,
    "holdout-devices": "10,11,12",
}
SEEDS = 5


def _activity(file: str | Path) -> str:
    return Path(file).parent.name.partition("_")[0]


def accuracies(folder: Path, seed: int, scratch: Path) -> dict[int, float]:
    """Return the held-out accuracy for each number of labelled windows a cluster. 'unknown' is wrong."""
    stored = StoredModel.load(
        fedsense.run(SETTINGS, data_dir=folder, seed=seed, output_dir=scratch / "run").model_path
    )
    found = {}
    for per_cluster in (1, 3, 10):
        suggestions = suggest(stored, reading_settings(stored, {}).replace(data_dir=folder), per_cluster)
        with (scratch / "filled.csv").open("w") as file:
            write_suggestions([replace(each, label=_activity(each.file)) for each in suggestions], file)
        model = fedsense.Model(name_clusters(stored, scratch / "filled.csv", "utf-8"))
        held_out = sorted(folder.glob("*/sub_1[012].csv"))
        found[per_cluster] = statistics.fmean(
            p.label == _activity(f) for f in held_out for p in model.predict_recording(f)
        )
    return found


if __name__ == "__main__":
    by_seed = []
    for number in range(SEEDS):
        with tempfile.TemporaryDirectory() as name:
            by_seed.append(accuracies(Path(sys.argv[1]).absolute(), number, Path(name)))
    for count in by_seed[0]:
        values = [100 * each[count] for each in by_seed]
        print(f"{count} a cluster: {statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f} %")
