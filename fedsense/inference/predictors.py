"""From a stored model's data to the function that answers. No method's class is needed."""

from common.arrays import Array
from common.data.features import extractor_for
from common.errors import FedsenseError, require_extra
from common.models.heads import HEADS, Predictor
from common.store.model_file import StoredModel


def require_global_model(stored: StoredModel) -> None:
    """Refuse the file of a run that has no model to share."""
    if stored.features == "none":
        raise FedsenseError(
            f"{stored.settings.strategy} is a control, and has no global model to predict with."
        )


def predictor_of(stored: StoredModel) -> Predictor:
    """Return the function from raw samples to outputs and confidences."""
    require_global_model(stored)
    extract, answer = extractor_for(stored.federation.layout, stored.settings), _from_features(stored)
    return lambda samples: answer(extract(samples))


def _from_features(stored: StoredModel) -> Predictor:
    if stored.features == "hypervectors":
        from feduhd_app.predicting import hypervector_predictor

        return hypervector_predictor(stored)
    if stored.features not in ("scaled", "network") or stored.head not in HEADS:
        raise FedsenseError(
            f"This fedsense does not know a '{stored.head}' head on '{stored.features}' features. Upgrade it."
        )
    head = HEADS[stored.head]
    if stored.features == "scaled":
        return lambda features: head(stored.arrays, stored.federation.scaled(features))
    require_extra("torch", f"A {stored.settings.strategy} model", "torch")
    from common.nn.flat_model import stored_network, to_array

    network = stored_network(stored)

    def predict(samples: Array) -> tuple[Array, Array]:
        return head(stored.arrays, to_array(network.logits(samples)))

    return predict
