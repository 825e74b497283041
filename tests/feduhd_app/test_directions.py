import numpy as np
import pytest

from common.models.cluster_moves import cleaned, restored
from common.models.clusters import row_cosines, row_norms
from feduhd_app.directions import LENGTH, WEARER_WEIGHT, leading_directions, trusted_changes, wearer_weight
from feduhd_app.encoder import make_projection

# The first four features show the activity, the fifth the wearer, and the last is noise.
WITHIN, CHANGES = np.diag([4.0, 3, 3, 3, 0.1, 2]), np.diag([0.1, 0.2, 0.2, 0.2, 0.1, 2])


def test_the_directions_pass_over_noise_and_wearers():
    between = np.diag([0, 0, 0, 0, 9.0, 0])
    found = leading_directions(WITHIN, between, CHANGES, 4)
    assert wearer_weight(WITHIN, between) == WEARER_WEIGHT and not found["directions"][:, 4:].any()
    scaled = found["directions"] * found["gain"]
    np.testing.assert_allclose(np.trace(scaled @ (WITHIN + between) @ scaled.T), LENGTH**2, rtol=1e-5)


def test_devices_that_differ_by_activity_are_not_taken_for_wearers():
    between = np.diag([4.0, 3, 3, 3, 0, 0])
    assert wearer_weight(WITHIN, between) == 0
    assert np.flatnonzero(leading_directions(WITHIN, between, CHANGES, 1)["directions"]).tolist() == [0]


def test_shuffled_windows_keep_the_main_spread():
    # Neighbours then differ as any two windows do, so their changes say nothing.
    np.testing.assert_allclose(trusted_changes(WITHIN, WITHIN), np.eye(6) * 15.1 / 6)
    np.testing.assert_allclose(trusted_changes(WITHIN, CHANGES), CHANGES)


def test_only_damaged_sums_are_cleaned():
    rng, projection = np.random.default_rng(0), make_projection(0, 25, 1000)
    points = rng.normal(size=(8, 1, 25)) + 0.3 * rng.normal(size=(8, 40, 25))
    signs = np.where(points @ projection >= 0, 1, -1)
    sums = np.concatenate([signs.sum(axis=1), signs[:, 0], np.zeros((1, 1000), int)])
    assert cleaned(sums, projection) is sums
    noisy = np.rint(sums[:8] + sums[:8].std() * rng.normal(size=(8, 1000))).astype(int)
    assert (
        row_cosines(noisy, sums[:8]).max() < 0.75
        and row_cosines(cleaned(noisy, projection), sums[:8]).min() > 0.85
    )


@pytest.mark.parametrize("scatter", [0.3, 1, 3])
def test_sums_are_restored_from_their_products_in_direction_and_in_length(scatter):
    rng, projection = np.random.default_rng(0), make_projection(0, 25, 1000)
    points = rng.normal(size=(8, 1, 25)) + scatter * rng.normal(size=(8, 200, 25))
    sums = np.where(points @ projection >= 0, 1, -1).sum(axis=1)
    products = np.vstack([sums @ projection.T, np.zeros(25)])
    *found, empty = restored(products, np.array([200] * 8 + [0]), projection)
    assert row_cosines(np.array(found), sums).min() > 0.97 and not empty.any()
    np.testing.assert_allclose(row_norms(np.array(found)), row_norms(sums), rtol=0.06)
