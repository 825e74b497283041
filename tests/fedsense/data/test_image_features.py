import numpy as np
import pytest

from common.settings import Settings
from fedsense.data import image_encoders, image_features
from fedsense.data.image_encoders import ImageEncoder
from tests.helpers import assert_same_model, make_windows, train


def test_the_number_of_cores_does_not_change_the_features(image_encoder, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (27, 16, 16, 3), dtype=np.uint8)
    encode, found = ImageEncoder(Settings.parse(image_encoder)), []
    for cores in (1, 3):
        monkeypatch.setattr(image_encoders, "cpu_count", lambda cores=cores: cores)
        found.append(encode(images))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0][-1:], encode(images[-1:]), rtol=1e-3, atol=1e-4)


def test_a_stopped_run_does_not_encode_its_images_again(image_encoder, monkeypatch):
    settings = {"strategy": "feduhd", "dimension": 128, "num-clusters": 3, "num-clients": 2, "num-rounds": 1}
    settings |= {"data-dir": make_windows("data.npz", train=8, classes=3, shape="images"), **image_encoder}
    monkeypatch.setattr(image_features, "PART", 16)
    encode, sizes = ImageEncoder.__call__, []

    def stop_at_the_third_part(self, images):
        sizes.append(len(images))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return encode(self, images)

    monkeypatch.setattr(ImageEncoder, "__call__", stop_at_the_third_part)
    with pytest.raises(KeyboardInterrupt):
        train(settings, cache_dir="stopped")
    again = train(settings, cache_dir="stopped")
    assert sizes == [16, 16, 16, 16]  # 48 images, of which only the third part was begun twice
    assert_same_model(again, train(settings, cache_dir="fresh"))
