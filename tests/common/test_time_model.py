import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.bouts import mean_bouts
from common.models.time_model import likeliest_path
from fedsense.recordings import wear

AXES = ("acc_x", "acc_y", "acc_z")


@given(st.integers(0, 10_000))
def test_the_path_is_the_likeliest_of_all(seed):
    rng = np.random.default_rng(seed)
    evidence, stays = rng.normal(0, 2, (5, 3)), rng.uniform(2, 20, 3)
    moves = np.log(np.where(np.eye(3), 1 - 1 / stays[:, None], 1 / stays[:, None] / 2))

    def likelihood(path):
        return moves[:, path[0]].max() + evidence[range(5), path].sum() + moves[path[:-1], path[1:]].sum()

    best = max(likelihood(list(path)) for path in itertools.product(range(3), repeat=5))
    assert likelihood(likeliest_path(evidence, stays)) == pytest.approx(best)


def test_a_mean_bout_by_hand():
    state = {"bouts": np.array([10, 1, 0]), "bout-windows": np.array([40, 500, 0])}
    # (40 * 1 + 10 * 2 + 5) / 10.1 = 6.4; the second is capped; the third has only the prior.
    assert mean_bouts(state, ("turn", "sit", "rare"), 2, 1) == {"turn": 6, "sit": 50, "rare": 50}


@pytest.mark.parametrize(
    ("size", "pull", "units"), [(1, 1, ()), (9.81, 1, ()), (256, 1, ()), (9.81, 0, ("m/s2", "no-gravity"))]
)
def test_still_is_under_13_mg_in_any_unit(size, pull, units):
    noise = np.random.default_rng(0).normal(size=(40, 3, 128))
    for spread, is_still in ((0.011, True), (0.015, False)):
        windows = size * (spread * noise + np.array([[0], [0], [pull]]))
        assert (wear.Stillness(AXES, units, 1.28).of(windows)[8:] == is_still).all()


def test_stillness_does_not_depend_on_the_batches_and_needs_an_accelerometer():
    windows = np.random.default_rng(0).normal(1, 0.003, (60, 3, 16))
    windows[20:30] += 0.5  # still within each window, but turned
    whole, stillness = wear.Stillness(AXES, (), 1).of(windows), wear.Stillness(AXES, (), 1)
    assert whole.tolist() == [bool(stillness.of(each[None])[0]) for each in windows]
    assert whole[:20].all() and not whole[20:29].any() and whole[39:].all()
    assert not wear.Stillness(("gyro_x", "gyro_y", "gyro_z"), (), 1).of(windows).any()
