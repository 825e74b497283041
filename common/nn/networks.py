"""The networks. Each is an encoder and a linear head, with no batch statistics and no dropout.

GroupNorm stands in for BatchNorm: batch statistics differ between skewed devices, and a batch of
one has none.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from common.errors import FedsenseError
from common.federation import Federation, Layout

FEATURE_SIZE = 128
GROUPS = 8


class Network(nn.Module):
    """Raw samples to logits. Scaling is part of the network, so an exported one includes it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, encoder: nn.Module, feature_size: int, federation: Federation, outputs: int) -> None:
        super().__init__()
        kind = federation.layout.kind
        self.is_for_images = kind == "images"
        self.feature_size = feature_size
        self.encoder = encoder
        self.head = nn.Linear(feature_size, outputs)
        shape = (-1, 1) if kind == "windows" else (-1,)
        self.register_buffer("mean", torch.tensor(federation.mean).reshape(shape))
        self.register_buffer("scale", torch.tensor(federation.scale).reshape(shape))

    def features(self, samples: Tensor) -> Tensor:
        """Return the encoder's output, of shape (n, feature_size)."""
        scaled = (samples - self.mean) / self.scale
        encoded: Tensor = self.encoder(scaled.permute(0, 3, 1, 2) if self.is_for_images else scaled)
        return encoded

    def forward(self, samples: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(samples))
        return logits


class MeanOverSpace(nn.Module):
    """Averages every axis after the channels, so that any window length or image size fits."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(2).mean(dim=2)


def _sensor_cnn(layout: Layout) -> tuple[nn.Module, int]:
    layers: list[nn.Module] = []
    width = layout.shape[0]
    for out, kernel in ((32, 7), (64, 5), (64, 5)):
        conv = nn.Conv1d(width, out, kernel, stride=2, padding=kernel // 2)
        layers += [conv, nn.GroupNorm(1, out), nn.ReLU()]
        width = out
    return nn.Sequential(*layers, MeanOverSpace(), nn.Linear(width, FEATURE_SIZE), nn.ReLU()), FEATURE_SIZE


def _mlp(layout: Layout) -> tuple[nn.Module, int]:
    layers = [nn.Linear(layout.shape[0], 256), nn.ReLU(), nn.Linear(256, FEATURE_SIZE), nn.ReLU()]
    return nn.Sequential(*layers), FEATURE_SIZE


def _simple_cnn(layout: Layout) -> tuple[nn.Module, int]:
    layers: list[nn.Module] = []
    width = layout.shape[2]
    for out in (32, 64):
        conv = nn.Conv2d(width, out, 3, padding=1)
        layers += [conv, nn.GroupNorm(GROUPS, out), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
        width = out
    pooled = [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * width, FEATURE_SIZE), nn.ReLU()]
    return nn.Sequential(*layers, *pooled), FEATURE_SIZE


def _resnet18(layout: Layout) -> tuple[nn.Module, int]:
    from torchvision.models import resnet18

    encoder = resnet18(norm_layer=lambda width: nn.GroupNorm(GROUPS, width))
    # The usual stem for small images: ImageNet's would shrink 32 pixels to 8 at once.
    encoder.conv1 = nn.Conv2d(layout.shape[2], 64, 3, padding=1, bias=False)
    encoder.maxpool = encoder.fc = nn.Identity()
    return encoder, 512


# The first network for each kind of sample is its default.
ENCODERS: dict[str, dict[str, Callable[[Layout], tuple[nn.Module, int]]]] = {
    "windows": {"sensor-cnn": _sensor_cnn},
    "vectors": {"mlp": _mlp},
    "images": {"simple-cnn": _simple_cnn, "resnet18": _resnet18},
}


def build_network(name: str | None, federation: Federation, outputs: int) -> Network:
    """Return the named network, or the default for the data. Its weights are yet to be set."""
    layout = federation.layout
    fitting = ENCODERS[layout.kind]
    name = name or next(iter(fitting))
    if name not in fitting:
        raise FedsenseError(f"network={name} cannot read {layout.kind}. Choose {' or '.join(fitting)}.")
    return Network(*fitting[name](layout), federation, outputs)
