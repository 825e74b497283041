"""Frozen pretrained networks that turn images into features, for the methods that cluster."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from loky import cpu_count
from torch import Tensor, nn
from torch.nn import functional

from common.arrays import Array, blocks
from common.errors import FedsenseError, require_extra
from common.nn.flat_model import choose_accelerator, to_array
from common.settings import Settings

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # its library reads this when it is imported

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BATCH = 8  # a larger one outgrows a CPU's cache


State = dict[str, Tensor]


def _resnet18(state: State) -> tuple[nn.Module, list[str]]:
    from torchvision.models import resnet18

    network: nn.Module = resnet18()
    network.fc = nn.Identity()
    return network, network.load_state_dict(state, strict=False).missing_keys


def _dinov2_small(state: State) -> tuple[nn.Module, list[str]]:
    require_extra("dinov2", "image-encoder=dinov2-small", "transformers")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    # Unlike load_state_dict, this follows the renamings of keys between releases of transformers.
    network, info = transformers.Dinov2Model.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True
    )
    return network, sorted(info["missing_keys"])


class Pretrained(NamedTuple):
    """An encoder's home on huggingface.co, its architecture, and the image size that it is given."""

    repository: str
    build: Callable[[State], tuple[nn.Module, list[str]]]  # the network, and the keys that it missed
    image_size: int


# A stored model with image-size=auto depends on these sizes.
ENCODERS = {
    "resnet18": Pretrained("timm/resnet18.a1_in1k", _resnet18, 128),
    "dinov2-small": Pretrained("facebook/dinov2-small", _dinov2_small, 224),
}


def weights_file(settings: Settings) -> Path:
    """Return the user's `encoder-weights`, or else the model hub's file, downloaded once."""
    if settings.encoder_weights:
        if not settings.encoder_weights.is_file():
            raise FedsenseError(f"encoder-weights {settings.encoder_weights} is not a file.")
        return settings.encoder_weights
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = ENCODERS[settings.image_encoder].repository
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise FedsenseError(
            f"Cannot fetch {repository} from huggingface.co ({type(error).__name__}). "
            "Download its model.safetensors yourself, and set encoder-weights to the file."
        ) from None


class ImageEncoder:
    """Turns (n, height, width, colours) images with values from 0 to 255 into (n, features)."""

    def __init__(self, settings: Settings) -> None:
        encoder, path = ENCODERS[settings.image_encoder], weights_file(settings)
        self._size = settings.image_size or encoder.image_size
        self._device, self._threads = choose_accelerator(settings), settings.threads
        try:
            is_safetensors = path.suffix == ".safetensors"
            state = (
                safetensors.torch.load_file(path)
                if is_safetensors
                else torch.load(path, "cpu", weights_only=True)
            )
            self._network, missing = encoder.build(state)
        except FedsenseError:
            raise
        except Exception as error:  # each format has errors of its own
            raise FedsenseError(
                f"{path} cannot be read as {settings.image_encoder} weights: {str(error)[:200]}"
            ) from None
        if missing:
            raise FedsenseError(
                f"{path} does not hold {settings.image_encoder} weights: it lacks {missing[0]}."
            )
        self._network.eval().to(self._device)
        self._mean, self._std = (
            255 * torch.tensor(v, device=self._device)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD)
        )

    def __call__(self, images: Array) -> Array:
        """Encode batches side by side, so that the number of cores does not change the result."""
        workers = max(cpu_count() // self._threads, 1)
        with ThreadPoolExecutor(
            workers, initializer=torch.set_num_threads, initargs=(self._threads,)
        ) as pool:
            batches = (images[block] for block in blocks(len(images), BATCH))
            return np.concatenate(list(map(to_array, pool.map(self._encode, batches))))

    @torch.no_grad()
    def _encode(self, images: Array) -> Tensor:
        pixels = torch.tensor(images, dtype=torch.float32, device=self._device).permute(0, 3, 1, 2)
        resized = functional.interpolate(pixels, (self._size, self._size), mode="bicubic", antialias=True)
        output = self._network(
            ((resized - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
        )
        features: Tensor = getattr(output, "pooler_output", output)
        return features
