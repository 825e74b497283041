"""What of a model may be shared: what predicting needs, and a coarse summary for adapting."""

from dataclasses import replace

import numpy as np

from common.store.model_file import StoredModel
from fedsense.methods.heads import fixed_features, ridge
from fedsense.methods.heads.earlier import LABELLED, RECEIPTS
from fedsense.methods.heads.familiarity import FAMILIAR, coarse_familiarity
from fedsense.methods.heads.ridge import HEAD
from fedsense.methods.heads.ridge_head import RARE
from fedsense.methods.heads.strangeness import USUAL
from fedsense.methods.heads.summary import SUMMARY, summary_of

RAW = (*(prefix + name for prefix in (HEAD, ridge.REST, LABELLED) for name in ridge.SUMS), RARE, RECEIPTS)


def rare_classes(model: StoredModel) -> list[str]:
    """Return the classes of a run's own model that had too few windows to be learnt."""
    return [
        label for label, is_rare in zip(model.labels, model.arrays.get(RARE, ()), strict=False) if is_rare
    ]


def shareable(model: StoredModel) -> StoredModel:
    """Return a model without its raw sums and its rare classes."""
    arrays = {
        name: array
        for name, array in model.arrays.items()
        if name not in RAW and not name.startswith(FAMILIAR)
    }
    if f"{FAMILIAR}counts" in model.arrays:
        arrays |= coarse_familiarity(model.arrays)
    if model.head == "ridge" and f"{HEAD}moments" in model.arrays:
        arrays |= summary_of(ridge.sums_in(model.arrays))
    if not rare_classes(model):
        return replace(model, arrays=arrays)
    kept = np.flatnonzero(model.arrays[RARE] == 0)
    arrays |= {
        name: arrays[name][kept] for name in (f"{HEAD}weights", f"{HEAD}biases", USUAL) if name in arrays
    }
    arrays[f"{SUMMARY}counts"] = arrays[f"{SUMMARY}counts"][[*kept, -1]]
    names = tuple(model.labels[at] for at in kept)
    layout = model.federation.layout.model_copy(update={"classes": names})
    if "weights" in arrays:  # a network's own head, which the ridge head replaces, ends its weights
        size = arrays[f"{HEAD}weights"].shape[1] - fixed_features.feature_count(layout, model.triads)
        encoder, head, biases = np.split(
            arrays["weights"], [-len(model.names) * (size + 1), -len(model.names)]
        )
        arrays["weights"] = np.concatenate([encoder, head.reshape(-1, size)[kept].ravel(), biases[kept]])
    by_class = {
        key: getattr(model.timing, key)
        for key in ("bout_seconds", "minutes_off", "minutes_range", "taken_for")
    }
    timing = model.timing.model_copy(
        update={key: {n: own[n] for n in names if n in own} for key, own in by_class.items()}
    )
    return replace(
        model, arrays=arrays, names=names, federation=replace(model.federation, layout=layout), timing=timing
    )


def holdings(model: StoredModel) -> list[str]:
    """Return the kinds of thing that a model file holds, as keys for the run's page."""
    marks = {
        "network": "weights",
        "head": f"{HEAD}weights",
        "summary": f"{SUMMARY}mean",
        "clusters": "clusters",
        "postures": "posture-means",
    }
    found = [kind for kind, name in marks.items() if name in model.arrays]
    return ["head" if kind == "network" and model.head == "linear" else kind for kind in found] or ["other"]
