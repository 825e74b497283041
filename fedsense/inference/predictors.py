"""From a stored model's data to the function that answers. No method's class is needed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from common.arrays import Array
from common.data.features import extractor_for
from common.errors import FedsenseError, require_extra
from common.models import fixed_features, sphere
from common.models.familiarity import FAMILIAR, Familiarity
from common.models.heads import HEADS, Answers, Predictor, answers, or_unknown
from common.models.orientation import upright
from common.models.xp import namespace, wide
from common.store.model_file import OWN, StoredModel
from fedsense.registry import method_class
from strategies.heads.calibration import TEMPERATURE

Transform = Callable[[Array], Array]
UNKNOWN_FLATTENING = 1e-4  # of an unknown sample's logits: nearly even probabilities, in the same order


def require_global_model(stored: StoredModel) -> None:
    """Refuse the file of a run that has no model to share."""
    if stored.features == "none":
        raise FedsenseError(
            f"{stored.settings.strategy} is a control, and has no global model to predict with."
        )


def as_seen(stored: StoredModel) -> Transform:
    """Return the function from raw samples to what the method saw of them in training."""
    layout = stored.federation.layout
    extract = extractor_for(layout, stored.settings)
    if stored.settings.orientation == "any":
        return lambda samples: extract(upright(samples, stored.triads, layout.channels))
    return extract


def predictor_of(stored: StoredModel) -> Predictor:
    """Return the function from raw samples to answers. For an export, it takes tensors too."""
    require_global_model(stored)
    see, answer = as_seen(stored), _answering(stored)
    return lambda samples: answer(see(samples))


def _answering(stored: StoredModel) -> Predictor:
    if stored.features == "hypervectors":
        from feduhd_app.predicting import hypervector_predictor

        return hypervector_predictor(stored)
    describe, arrays = features_of(stored), stored.arrays
    if stored.head not in HEADS:
        raise FedsenseError(f"This fedsense does not know a '{stored.head}' head. Upgrade it.")
    head = HEADS[stored.head]
    if TEMPERATURE not in arrays:
        return lambda seen: answers(head(arrays, describe(seen)), stored.head)
    temperature = float(arrays[TEMPERATURE][0])
    if f"{FAMILIAR}counts" not in arrays:
        return lambda seen: answers(wide(head(arrays, describe(seen))) / temperature)
    familiarity = Familiarity(arrays, stored.federation, stored.triads)

    def answer(seen: Array) -> Answers:
        logits, is_unknown = wide(head(arrays, describe(seen))) / temperature, familiarity.is_unknown(seen)
        xp = namespace(logits)
        spread = xp.max(logits, axis=1, keepdims=True) - xp.min(logits, axis=1, keepdims=True)
        flattened = xp.where(is_unknown[:, None], logits * UNKNOWN_FLATTENING / (spread + 1), logits)
        return or_unknown(answers(flattened), is_unknown)

    return answer


def features_of(stored: StoredModel) -> Transform:
    """Return the function from what the method saw to what its head takes."""
    federation, name = stored.federation, stored.features.removeprefix(OWN)

    def fixed(seen: Array) -> Array:
        return fixed_features.fixed_features(seen, federation, stored.triads)

    if name == f"network+{fixed_features.NAME}":
        encode = _network(stored, with_head=False)
        return lambda seen: namespace(seen).concat([encode(seen), fixed(seen)], axis=1)
    if stored.features == sphere.NAME:
        return lambda seen: sphere.on_sphere(fixed(seen), stored.arrays)
    if name == "network":
        return _network(stored, with_head=True)
    if stored.features not in (known := {"scaled": federation.scaled, fixed_features.NAME: fixed}):
        raise FedsenseError(f"This fedsense does not know the features '{stored.features}'. Upgrade it.")
    return known[stored.features]


def _network(stored: StoredModel, *, with_head: bool) -> Transform:
    require_extra("torch", f"A {stored.settings.strategy} model", "torch")
    import torch

    from common.nn.flat_model import FlatModel, with_linear_head
    from common.nn.networks import named_encoder
    from strategies.networks.method import NetworkMethod

    settings, federation, weights = stored.settings, stored.federation, stored.arrays["weights"]
    if stored.features.startswith(OWN):
        method = method_class(settings.strategy).bind(settings, federation)
        assert isinstance(method, NetworkMethod)
        encoder = method.encoder()
    else:
        encoder = named_encoder(str(settings.flat()["network"]), federation.layout)
    network = with_linear_head(encoder, federation, weights)
    FlatModel(network, weights, torch.device("cpu")).network.requires_grad_(False)
    for parameter in network.parameters():  # the exporter cannot follow views of one flat vector
        parameter.data, parameter.grad = parameter.data.clone(), None
    apply: Callable[..., Any] = network if with_head else network.features
    return lambda seen: apply(torch.tensor(seen)).numpy() if isinstance(seen, np.ndarray) else apply(seen)
