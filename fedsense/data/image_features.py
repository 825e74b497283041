"""A data set's images as the features of a pretrained encoder, computed once and cached."""

from dataclasses import replace

import numpy as np
from filelock import FileLock

from common.arrays import Array, blocks
from common.errors import require_extra
from common.settings import Settings
from common.store.cache import Cache, Entry
from fedsense.data.benchmark import Benchmark

PART = 256  # images. Encoding a data set can take hours, so each part is cached as it is done


def with_image_features(benchmark: Benchmark, settings: Settings) -> Benchmark:
    """Return the data set with features in place of images."""
    require_extra("torch", "Clustering images", "torch", "torchvision")
    from fedsense.data.image_encoders import ENCODERS, ImageEncoder, weights_file

    def compute() -> Entry:
        from rich.console import Console
        from rich.progress import track

        encode, images = ImageEncoder(settings), np.concatenate([benchmark.train.x, benchmark.test.x])

        def part(block: slice) -> Array:
            entry = cache.fetch("image-part", (key, block.start), lambda: ({"x": encode(images[block])}, {}))
            return entry[0]["x"]

        parts = track(list(blocks(len(images), PART)), "Encoding images", console=Console(stderr=True))
        return {"features": np.concatenate([part(block) for block in parts])}, {}

    cache = Cache(settings.cache_dir)
    size = settings.image_size or ENCODERS[settings.image_encoder].image_size
    key = (benchmark.digest, settings.image_encoder, size, cache.content_digest([weights_file(settings)]))
    with FileLock(cache.path("image-features", key, ".lock")):  # a study's workers wait for the first
        features = cache.fetch("image-features", key, compute)[0]["features"]
    train, test = np.split(features, [len(benchmark.train.y)])
    described = {"extractor": settings.image_encoder, "feature_count": features.shape[1], "shares_unit": True}
    return Benchmark(
        benchmark.layout.model_copy(update=described),
        replace(benchmark.train, x=train),
        replace(benchmark.test, x=test),
    )
