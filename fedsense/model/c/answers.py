"""The C that goes from features to logits and doubt, and on to the answer over time."""

import math

import numpy as np

from common.arrays import Array
from common.models.linear import NEVER
from common.models.time_model import Viterbi
from common.store.model_file import StoredModel
from fedsense.methods.heads import ridge, strangeness
from fedsense.methods.heads.calibration import TEMPERATURE
from fedsense.methods.heads.summary import SUMMARY, summarised
from fedsense.model import over_time, stages
from fedsense.model.c.source import CSource
from fedsense.model.over_time import Pace
from fedsense.recordings import wear

# Bits for a weight. Standardised features have weights of like size, and so need fewer.
STANDARDISED_WIDTH, AXIS_WIDTH = 9, 12
VARIANCE_LEVELS = 200  # in a variance of 1


def add_head(source: CSource, stored: StoredModel, *, doubts_features: bool, on_sphere: bool) -> None:
    """Fill `logits` from a linear head."""
    arrays, prefix = stored.arrays, ridge.HEAD if stored.head == "ridge" else ""
    weights, biases = (arrays[prefix + name].astype(np.float64) for name in ("weights", "biases"))
    if on_sphere:
        axes = arrays["sphere-axes"].astype(np.float64)
        weights -= weights @ axes.T @ axes
        source.define(AXES=len(axes))
        source.tables(sphere_centre=arrays["sphere-centre"])
        # The axes are orthogonal, so damping takes this much from a squared length.
        source.matrix("sphere_axes", axes, np.sqrt(2 - np.square(axes).sum(axis=1)), width=AXIS_WIDTH)
        source.include("sphere")
        source.call("sphere()")
    if doubts_features:
        _add_head_with_strangeness(source, stored, weights, biases)
    else:
        source.matrix("head", weights, biases=biases)
        source.call("multiply(&head, features, logits)")
    if TEMPERATURE in arrays:
        source.define(TEMPERATURE=float(arrays[TEMPERATURE][0]))
        source.call("for (int i = 0; i < OUTPUTS; i++) logits[i] /= TEMPERATURE")


def _add_head_with_strangeness(source: CSource, stored: StoredModel, weights: Array, biases: Array) -> None:
    arrays = stored.arrays
    mean, spreads, directions, own_variances = summarised(arrays)
    heads = {
        "head": (weights, biases),
        "rest": (arrays[f"{ridge.REST}weights"], arrays[f"{ridge.REST}biases"]),
    }
    for name, (rows, offsets) in heads.items():
        source.matrix(name, rows * spreads, biases=offsets + rows @ mean, width=STANDARDISED_WIDTH)
    # The distance is a small difference of large sums, so both must use the same rounded variances.
    levels = np.rint(VARIANCE_LEVELS * (own_variances + ridge.STRENGTH)).astype(np.int64)
    unmixing = strangeness.unmixing(directions / np.sqrt(levels / VARIANCE_LEVELS))
    source.matrix("directions", arrays[f"{SUMMARY}directions"], arrays[f"{SUMMARY}steps"])
    source.tables(
        spreads=spreads,
        means_in_eighths=arrays[f"{SUMMARY}mean"],
        own_variances=levels,
        unmixing=unmixing[np.tril_indices(len(unmixing))],
        strangeness_limits=arrays[strangeness.USUAL] + strangeness.MARGIN,
        is_taught=biases > NEVER / 2,
    )
    source.define(
        DIRECTIONS=len(directions),
        VARIANCE_LEVELS=VARIANCE_LEVELS,
        GAIN=ridge.GAIN,
        STRANGENESS_SHARPNESS=stages.STRANGENESS_SHARPNESS,
        REST_SHARPNESS=stages.REST_SHARPNESS,
        USUAL_MISFIT=stages.USUAL_MISFIT,
        UNKNOWN_ALONE_FROM=stages.UNKNOWN_ALONE_FROM,
    )
    source.include("strangeness")
    source.call("standardise()", "multiply(&head, features, logits)", "doubt_of_features()")


def add_clusters(source: CSource, stored: StoredModel, anchor: float | None, norms: Array) -> None:
    """Fill `logits` from FedUHD's clusters."""
    arrays = stored.arrays
    (inputs, dimension), (least, most) = arrays["projection"].shape, arrays["limits"].tolist()
    directions = arrays.get("directions", np.empty(0))
    source.define(DIRECTIONS=len(directions), ANCHOR=anchor or 0, LEAST_COSINE=least, MOST_RADIUS=most)
    if len(directions):
        source.matrix("directions", directions, arrays["gain"].repeat(len(directions)))
    source.matrix("projection", arrays["projection"].T)
    steps = 1 / np.where(norms > 0, norms, 1) / math.sqrt(dimension)
    source.matrix("clusters", arrays["clusters"], steps, -1e3 * (norms == 0))
    source.buffers(encoded=(inputs + 1,), signs=(dimension,))
    source.include("clusters")
    source.call("nearest_cluster()")


def add_time(source: CSource, stored: StoredModel, pace: Pace) -> None:
    """Follow the windows as `predict --merge` does."""
    viterbi, stillness, states = Viterbi(pace.stays), pace.stillness, len(pace.labels)
    unworn, pending = wear.least_windows(pace.hop) * bool(stillness.axes.size), pace.most_delay + 1
    queue = unworn + 2 * pending  # the stream's end may settle more before the caller has fetched any
    source.define(
        STATES=states,
        SHARPENING=1 if stored.is_classifier else over_time.CLUSTER_SHARPENING,
        EVIDENCE_WEIGHT=over_time.EVIDENCE_WEIGHT,
        FLOOR=over_time.FLOOR,
        LEAST_DOUBT=over_time.LEAST_DOUBT,
        WINDOW_WEIGHT=pace.weight,
        LEAST_DELAY=pace.least_delay,
        MOST_DELAY=pace.most_delay,
        QUEUE=queue,
        UNWORN_WINDOWS=max(unworn, 1),
        STILL_AXES=stillness.axes.size,
    )
    source.tables(log_stay=viterbi.stay, log_change=viterbi.change)
    source.buffers(scores=(states,))
    source.buffers(states, came_from=(pending,), queue_labels=(queue,))
    by_state = (pending, states)
    source.buffers(
        255, went_on=by_state, confidences=by_state, was_still=(pending,), queue_confidence=(queue,)
    )
    if stillness.axes.size:
        source.define(EPOCH=stillness.reach, LEAST_G=float(stillness.least_g), STILL_BELOW=wear.STILL_BELOW)
        source.tables(still_axes=stillness.axes.ravel())
        moments = (stillness.reach, stillness.axes.size)
        source.buffers(epoch_levels=moments, epoch_variances=moments)
    source.include("over_time")
