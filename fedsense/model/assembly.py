"""From a model file to its list of stages: turn, scale, features, head, doubt."""

import numpy as np

from common.errors import FedsenseError, require_extra
from common.models.clusters import row_norms
from common.models.heads import HEADS
from common.store.model_file import OWN, StoredModel
from fedsense.methods.heads import fixed_features, sphere
from fedsense.methods.heads.calibration import TEMPERATURE
from fedsense.methods.heads.familiarity import FAMILIAR, Familiarity
from fedsense.methods.heads.strangeness import USUAL
from fedsense.methods.heads.summary import SUMMARY
from fedsense.model import stages
from fedsense.model.stages import Stage
from fedsense.registry import method_class
from feduhd_app.encoded import LENGTHS
from feduhd_app.options import FedUhdOptions


def stages_of(stored: StoredModel) -> list[Stage]:
    """Return the stages from raw samples to answers."""
    if stored.features == "none":
        raise FedsenseError(
            f"{stored.settings.strategy} is a control, and has no global model to predict with."
        )
    return [*seeing_stages(stored), *feature_stages(stored), *_answering_stages(stored)]


def seeing_stages(stored: StoredModel) -> list[Stage]:
    """Return those from raw samples to what the method saw of them in training."""
    layout, found = stored.federation.layout, list[Stage]()
    if stored.settings.orientation == "any":
        found.append(stages.Turn(stored.triads, layout.channels))
    return [*found, stages.Extract(layout, stored.settings)] if layout.extractor else found


def feature_stages(stored: StoredModel) -> list[Stage]:
    """Return those from what the method saw to what its head takes.

    The model file names them, joined by +.
    """
    federation, arrays, found = stored.federation, stored.arrays, list[Stage]()
    names = stored.features.split("+")
    for name in names:
        if name.removeprefix(OWN) == "network":
            require_extra("torch", f"A {stored.settings.strategy} model", "torch")
            if is_own := name.startswith(OWN):
                method_class(stored.settings.strategy)  # says now if it is not installed
            found.append(
                stages.NetworkStage(stored.settings, federation, arrays["weights"], is_own, len(names) == 1)
            )
        elif name == fixed_features.NAME:
            found.append(stages.FixedFeatureStage(federation, stored.triads))
        elif name == sphere.NAME.partition("+")[2]:
            found.append(stages.Sphere(arrays))
        elif name == "scaled":
            found.append(stages.Scale(federation))
        elif name == "hypervectors":
            found.append(
                stages.HypervectorStage(
                    federation, FedUhdOptions.parse(stored.settings.flat()).anchor, arrays
                )
            )
        else:
            raise FedsenseError(f"This fedsense does not know the features '{stored.features}'. Upgrade it.")
    return found


def _answering_stages(stored: StoredModel) -> list[Stage]:
    federation, arrays = stored.federation, stored.arrays
    if stored.head not in HEADS:
        raise FedsenseError(f"This fedsense does not know a '{stored.head}' head. Upgrade it.")
    if stored.features == "hypervectors":
        clusters = arrays["clusters"]
        nearest = stages.NearestCluster(
            clusters.T.astype(np.float64), arrays.get(LENGTHS, row_norms(clusters))
        )
        return [nearest, stages.DoubtOfClusters(federation, arrays["limits"]), stages.Answer("cosines")]
    found: list[Stage] = [stages.HeadStage(stored.head, arrays)]
    if TEMPERATURE not in arrays:
        return [*found, stages.Answer(stored.head)]
    if USUAL in arrays and f"{SUMMARY}mean" in arrays:
        found.append(stages.DoubtOfFeatures(arrays))
    found.append(stages.Calibrate(float(arrays[TEMPERATURE][0])))
    if f"{FAMILIAR}counts" in arrays:
        found.append(stages.DoubtOfClasses(Familiarity(arrays, federation, stored.triads)))
    may_doubt = any(isinstance(each, stages.DoubtOfFeatures | stages.DoubtOfClasses) for each in found)
    return [*found, *[stages.Flatten()] * may_doubt, stages.Answer("softmax")]
