import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.specs import ArraySpec, BadPayloadError, CountSpec
from common.steps import Step, Upload
from fedsense.aggregation.private import accounting, masking
from fedsense.aggregation.private.messages import Terms
from fedsense.aggregation.private.noise import discrete_gaussian
from fedsense.aggregation.private.ring import Ring
from fedsense.aggregation.private.sealed import CLIPPED, NOMINAL_SAMPLES, Codec
from fedsense.aggregation.union import TABLES


class Declared(Step):
    diagnostics = ("loss",)

    def __init__(self, size=3):
        self.size = size

    def up(self, count):
        return {
            "wide": ArraySpec((self.size,), norm=2),
            "narrow": ArraySpec((self.size,), most=1, norm=1),
            "counts": CountSpec((2,), high=count),
        }

    local = update = None


def summed(codec, uploads):
    vector = codec.zeros()
    for upload in uploads:
        codec.add_packed(vector, codec.pack(codec.seal([upload] if upload else [])))
    return codec.values(vector)


def upload(wide, narrow, counts, loss=1):
    arrays = {"wide": np.array(wide, float), "narrow": np.array(narrow, float), "counts": np.array(counts)}
    return Upload(arrays, sum(counts), {"loss": loss})


@given(
    st.integers(2, 23) | st.integers(3, 40).map(lambda width: 8 * width),
    st.lists(st.floats(-1, 1), min_size=1, max_size=5),
)
def test_a_ring_adds_signed_integers_of_any_width(bits, shares):
    whole = [int(share * 2 ** (bits - 1) / 5.1) for share in shares]
    ring, total = Ring(bits), Ring(bits).zeros(1)
    for each in whole:
        total += ring.unpack(ring.pack(ring.of(np.array([float(each)]))), 1)
    assert bits % 8 or bytes(ring.pack(total)) == sum(whole).to_bytes(bits // 8, "little", signed=True)
    assert ring.values(total)[0] == pytest.approx(sum(whole), rel=1e-15)


@pytest.mark.parametrize("bits", [16, 32, 40, 64, 72])
def test_masks_fill_every_byte_of_a_ring_and_cancel(bits):
    ring, whole = Ring(bits), np.arange(-5000.0, 5000.0)
    secrets = {"a": bytes(range(32)), "b": bytes(range(1, 33))}
    total = ring.zeros(len(whole))
    for device, peer in ("ab", "ba"):
        vector = {"x": ring.of(whole)}
        masking.mask(vector, device, secrets[device], {peer: masking.public_key(secrets[peer])}, "once")
        packed = ring.pack(vector["x"])
        assert all(len(set(column)) == 256 for column in packed.reshape(len(whole), -1).T)
        total += ring.unpack(packed, len(whole))
    np.testing.assert_array_equal(ring.values(total), 2 * whole)


def test_the_ring_is_as_narrow_as_holds_the_sum():
    assert [Ring.holding(most).bits for most in (100, 128, 2**30 + 10_000, 2**31)] == [8, 9, 32, 40]


def test_the_sum_is_that_of_the_integers_and_clipping_is_counted():
    codec = Codec(Declared(), Terms(participants=3, samples=16), {})
    uploads = [
        upload([1.5, -1e9, 0], [0.25, -2, 0], [1, 1], 3),
        upload([-4, 2**-32, 0], [9, 0, 0], [3, 0], 8),
        None,
    ]
    values = summed(codec, uploads)
    total = codec.total(values, 3, 3, 1)
    assert total.arrays["wide"].tolist() == [-2.5, -1e9 + 2**-32, 0] and total.arrays["counts"].tolist() == [
        4,
        1,
    ]
    assert total.arrays["narrow"].tolist() == [3.25, -2, 0] and values[CLIPPED] == 1
    assert (total.count, total.devices, total.measures) == (5, 2, {"loss": 6})
    assert codec.fields["narrow"].ring.bits == 32


def test_with_a_basis_only_the_products_are_summed():
    class Spanned(Declared):
        def up(self, count):
            return {"rows": ArraySpec((2, 3), "int", -count, count, basis=np.array([[1, 2, -3]], np.int8))}

    codec = Codec(Spanned(), Terms(participants=3, samples=16), {})
    uploads = [Upload({"rows": np.array([[4, 4, -4], [1, 0, 1]], np.int8)}, 4)] * 3
    total = codec.total(summed(codec, uploads), 3, 3, 1)
    assert total.arrays["rows"].tolist() == [[72], [-6]]


def test_a_thousand_small_uploads_are_rounded_no_worse_than_a_few_large_ones():
    def error(participants):
        codec = Codec(Declared(200), Terms(participants=participants, samples=2**16), {})
        values = np.random.default_rng(0).random((participants, 200))
        found = summed(codec, [upload(own, own, [1, 0]) for own in values])["narrow"]
        return (found - values.sum(axis=0)).std()

    assert 0 < error(1000) < error(3)


@pytest.mark.parametrize("unit", [None, "device"])
def test_an_impossible_sum_is_refused(unit):
    codec = Codec(Declared(), Terms(participants=3, samples=16, rho=1e4 * bool(unit), makers=3), {}, unit)
    values = summed(codec, [upload([0, 0, 0], [0, 0, 0], [1, 1])] * 3)
    codec.total(values, 3, 3, 1)
    with pytest.raises(BadPayloadError, match="counts"):
        codec.total(values | {"counts": values["counts"] + [99, 0]}, 3, 3, 1)


@given(st.floats(-1e6, 1e6), st.integers(1, 10**6))
def test_a_device_moves_a_sum_by_no_more_than_its_bound(size, count):
    codec = Codec(Declared(), Terms(participants=5, rho=1), {}, "device")
    for name, whole in codec.whole_numbers(
        codec._values(upload([size, 1, 2], [3, size, size], [count, 0]))
    ).items():
        field = codec.fields[name]
        assert np.linalg.norm(whole) <= field.norm / field.step + math.sqrt(field.size)


@pytest.mark.parametrize(("makers", "devices"), [(1, 1), (3, 3), (3, 5)])
def test_the_noise_has_the_variance_that_was_charged_for(makers, devices):
    codec = Codec(Declared(20_000), Terms(participants=devices, rho=0.5, makers=makers), {}, "device")
    values, charged = summed(codec, [None] * devices), 0
    for name, field in codec.fields.items():
        if field.sigma:
            sensitivity = 2 * field.norm / field.step + math.sqrt(field.size)
            charged += sensitivity**2 / (2 * makers * field.sigma**2)
        if field.size > 100:
            assert values[name].var() == pytest.approx(devices * (field.sigma * field.step) ** 2, rel=0.07)
    assert 0.499 < charged <= 0.5
    told = codec.total(values, devices, devices, 1).noise["wide"]
    assert told == pytest.approx(NOMINAL_SAMPLES * values["wide"].std(), rel=0.04)


@pytest.mark.parametrize("sigma", [0.6, 3])
def test_the_noise_is_a_discrete_gaussian_and_is_never_seeded(sigma):
    values, drawn = np.arange(-2, 3), discrete_gaussian(sigma, 100_000)
    chances = (
        np.exp(-(values**2) / (2 * sigma**2)) / np.exp(-(np.arange(-99, 99) ** 2) / (2 * sigma**2)).sum()
    )
    np.testing.assert_allclose((drawn == values[:, None]).mean(axis=1), chances, atol=0.011)
    assert not np.array_equal(drawn, discrete_gaussian(sigma, 100_000))


@pytest.mark.parametrize(("multiplier", "releases", "delta"), [(1, 1, 1e-5), (20, 25, 1e-5), (5, 300, 1e-9)])
def test_the_accounts_agree_with_dp_accounting(multiplier, releases, delta):
    import dp_accounting as reference

    event = reference.SelfComposedDpEvent(reference.GaussianDpEvent(multiplier), releases)
    rho = releases * accounting.summed_noise_rho(1000, 1000 * multiplier / 3, shares=9, size=50)
    ours = accounting.epsilon_of(rho, delta)
    assert ours == pytest.approx(reference.rdp.RdpAccountant().compose(event).get_epsilon(delta), rel=2e-3)
    assert ours >= reference.pld.PLDAccountant().compose(event).get_epsilon(delta)
    assert accounting.rho_of(ours, delta) == pytest.approx(rho)


def test_narrow_noise_pays_for_being_summed():
    tau = 10 * math.exp(-(math.pi**2))  # two shares of sigma 1
    assert accounting.summed_noise_rho(2, 1, 2, 4) == pytest.approx((math.sqrt(2) + 2 * tau) ** 2 / 2)
    assert accounting.share_sigma(2, 1, 2, 4) > 1


@pytest.mark.parametrize(("unit", "moved"), [("participant", 2), ("device", 1)])
def test_a_site_clips_each_participant_or_itself_as_a_whole(unit, moved):
    codec = Codec(Declared(), Terms(participants=2, rho=1e12), {}, unit)
    values = codec.values(codec.seal([upload([30, 40, 0], [0, 0, 0], [1, 0])] * 2))
    np.testing.assert_allclose(values["wide"], [1.2 * moved, 1.6 * moved, 0], atol=0.01)


@given(st.lists(st.sets(st.text("abcé 中", min_size=1, max_size=8), max_size=4), min_size=1, max_size=5))
def test_a_sum_of_names_gives_their_union(people):
    found = (table.names_in(sum(map(table.of, people))) for table in TABLES)
    assert next(names for names in found if names is not None) == sorted(set().union(*people))


def test_names_that_do_not_fit_a_table_are_never_misread():
    small, large = TABLES
    for names in (["x" * 33], [f"class {number}" for number in range(200)]):
        assert small.names_in(small.of(names)) is None and large.names_in(large.of(names)) == sorted(names)
