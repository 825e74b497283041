"""The C that goes from a window to its features. Each function adds the tables that its template reads."""

import numpy as np

from common.arrays import Array
from common.models import signal_features
from common.store.model_file import StoredModel
from fedsense.data import orientation
from fedsense.methods.heads import familiarity, fixed_features
from fedsense.methods.heads.familiarity import Familiarity
from fedsense.model.c.source import CSource

MIXED = 3  # the most rows that a convolution reads, and the most traits that a soft threshold does


def add_features(source: CSource, stored: StoredModel, familiar: Familiarity | None) -> None:
    """Fill `features`: the fixed ones for a classifier, and the scaled ones of the signal for clusters.

    Familiarity comes in between, since it needs the window before that is scaled in place.
    """
    federation, triads = stored.federation, stored.triads
    if federation.layout.kind == "vectors":
        source.define(FEATURES=federation.layout.shape[0])
        source.buffers(features=federation.layout.shape)
        source.call("memcpy(features, window, sizeof features)")
        _add_scale(source, stored)
        _add_familiarity(source, stored, familiar)
        return

    (channels, steps), is_turned = federation.layout.shape, stored.settings.orientation == "any"
    rows = channels + len(triads) * stored.is_classifier
    own_count = signal_features.feature_count(rows, steps)
    count = fixed_features.feature_count(federation.layout, triads) if stored.is_classifier else own_count
    source.define(ROWS=rows, TRIADS=len(triads), FEATURES=count)
    # A convolution reads up to half a window beyond each end, and at least four steps.
    source.buffers(
        rows=(rows, steps), levels=(rows,), scratch=(2 * steps + 8,), features=(max(count, own_count),)
    )
    if is_turned or rows > channels:
        source.tables(triads=triads)
    source.include("rows")
    source.call("memcpy(rows, window, sizeof window)")
    if is_turned:
        source.define(SCATTER_POWER=2**orientation.SQUARINGS)
        source.tables(is_attitude=orientation.attitudes(federation.layout.channels))
        source.include("turn")
        source.call("turn()")
    source.call("centre()")
    _add_familiarity(source, stored, familiar)
    _add_signal_features(source, rows, steps)
    if stored.is_classifier:
        _add_fixed_features(source, stored, rows, own_count)
    else:
        source.call("signal_features()")
        _add_scale(source, stored)


def _add_scale(source: CSource, stored: StoredModel) -> None:
    source.tables(feature_means=stored.federation.mean, feature_scales=stored.federation.scale)
    source.include("scale")
    source.call("scale()")


def _add_signal_features(source: CSource, rows: int, steps: int) -> None:
    starts, angles = signal_features.band_starts(steps), 2 * np.pi * np.arange(steps) / steps
    source.define(
        QUANTILES=len(signal_features.QUANTILES),
        BANDS=len(starts),
        PAIRS=len(signal_features.channel_pairs(rows)[0]),
        PAIR_REACH=signal_features.PAIR_REACH,
        LAG=signal_features.LAG,
    )
    source.tables(
        ranks=signal_features.quantile_ranks(steps),
        band_edges=np.append(starts, steps // 2) + 1,
        taper=np.hanning(steps) / steps,
        waves=np.stack([np.cos(angles), np.sin(angles)], axis=1),
    )
    source.include("signal_features")


def _sparse(weights: Array) -> tuple[Array, Array]:
    """Return the places and the values of each row's few weights, and zeros after them."""
    padded = np.pad(weights, ((0, 0), (0, MIXED)))
    places = np.argsort(padded == 0, axis=1, kind="stable")[:, :MIXED]
    return places.clip(max=weights.shape[1] - 1), np.take_along_axis(padded, places, axis=1)


def _add_fixed_features(source: CSource, stored: StoredModel, rows: int, own_count: int) -> None:
    kernels = fixed_features.kernels(rows, stored.federation.layout.shape[1])
    kept, (weights, offsets) = (
        fixed_features.kept_features(own_count),
        fixed_features.soft_thresholds(3 * rows),
    )
    means, scales = fixed_features.row_scaling(stored.federation, stored.triads)
    (kernel_rows, signs), (inputs, input_weights) = _sparse(kernels.mixes), _sparse(weights.T)
    source.define(
        KEPT=len(kept),
        DILATIONS=len(kernels.dilations),
        PADDING=4 * kernels.dilations.max(),
        POSITIONS=len(kernels.centres),
        THRESHOLDS=len(offsets),
    )
    source.tables(
        row_means=means,
        row_scales=scales,
        kept=kept,
        dilations=kernels.dilations,
        group_sizes=np.array([len(group) for group in kernels.groups]),
        centres=kernels.centres,
        kernel_rows=kernel_rows,
        kernel_signs=signs.astype(np.int8),
        kernel_taps=_sparse(kernels.taps > 0)[0],
        kernel_thresholds=kernels.thresholds,
        threshold_inputs=inputs,
        threshold_weights=input_weights,
        threshold_offsets=offsets,
    )
    source.include("fixed_features")
    source.call("fixed_features()")


def _add_familiarity(source: CSource, stored: StoredModel, familiar: Familiarity | None) -> None:
    if not familiar:
        return
    (groups, traits), layout = familiar.means.shape, stored.federation.layout
    source.define(GROUPS=groups, TRAITS=traits, FAMILIAR_LIMIT=familiar.limit)
    columns = familiar.whitening.mT[:, *np.triu_indices(traits)]
    source.tables(group_means=familiar.means, whitening=columns.ravel(), is_not_white=familiar.is_not_white)
    if layout.kind == "windows":
        weights = familiarity.trait_weights(stored.federation, stored.triads)
        source.define(LAGS=familiarity.lag_count(layout.shape[1]), WHITE_IN_USE=familiarity.WHITE_IN_USE)
        source.tables(sensor_of=weights.argmax(axis=1), trait_weights=weights.max(axis=1))
    source.include("familiarity")
    source.call("doubt_of_classes()")
