"""The networks. Each is an encoder, with no batch statistics and no dropout, and a head.

Batch statistics differ between skewed devices, and a batch of one has none.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from common.agreement import Agreement, Layout
from common.errors import FedsenseError
from common.nn.sensor_encoders import FEATURE_SIZE, sensor_cnn, sensor_views

GROUPS = 8
Encoder = tuple[nn.Module, int]  # with the size of its output


class Network(nn.Module):
    """Raw samples to logits. Scaling is part of the network, so an exported one includes it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, encoder: nn.Module, feature_size: int, federation: Agreement, head: nn.Module) -> None:
        super().__init__()
        kind = federation.layout.as_seen().kind
        # Encoders take windows as (n, steps, channels), and images as (n, colours, height, width).
        self._axes = {"vectors": (0, 1), "windows": (0, 2, 1), "images": (0, 3, 1, 2)}[kind]
        self.feature_size = feature_size
        self.encoder = encoder
        self.head = head
        shape = (-1, 1) if kind == "windows" else (-1,)
        self.register_buffer("mean", torch.tensor(federation.mean).reshape(shape))
        self.register_buffer("scale", torch.tensor(federation.scale).reshape(shape))

    def features(self, samples: Tensor) -> Tensor:
        """Return the encoder's output, of shape (n, feature_size)."""
        scaled = (samples - self.mean) / self.scale
        encoded: Tensor = self.encoder(scaled.permute(self._axes))
        return encoded

    def forward(self, samples: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(samples))
        return logits


class OwnNetwork(Network):
    """An encoder of a user's own, which takes the samples as they are."""

    def features(self, samples: Tensor) -> Tensor:
        encoded: Tensor = self.encoder(samples)
        return encoded


def _mlp(layout: Layout) -> Encoder:
    layers = [nn.Linear(layout.shape[0], 256), nn.ReLU(), nn.Linear(256, FEATURE_SIZE), nn.ReLU()]
    return nn.Sequential(*layers), FEATURE_SIZE


def _simple_cnn(layout: Layout) -> Encoder:
    layers: list[nn.Module] = []
    width = layout.shape[2]
    for out in (32, 64):
        conv = nn.Conv2d(width, out, 3, padding=1)
        # Pooling before the ReLU gives the same values, and leaves it a quarter of the work.
        layers += [conv, nn.GroupNorm(GROUPS, out), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        width = out
    pooled = [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * width, FEATURE_SIZE), nn.ReLU()]
    return nn.Sequential(*layers, *pooled), FEATURE_SIZE


def _resnet18(layout: Layout) -> Encoder:
    from torchvision.models import resnet18

    encoder = resnet18(norm_layer=lambda width: nn.GroupNorm(GROUPS, width))
    # The usual stem for small images: ImageNet's would shrink 32 pixels to 8 at once.
    encoder.conv1 = nn.Conv2d(layout.shape[2], 64, 3, padding=1, bias=False)
    encoder.maxpool = encoder.fc = nn.Identity()
    return encoder, 512


class UnitLength(nn.Module):
    """Gives features one length. Logits of features of length 1 would be too flat to learn from."""

    LENGTH = 8

    def forward(self, features: Tensor) -> Tensor:
        return self.LENGTH * nn.functional.normalize(features, dim=1)


def _unit(build: Callable[[Layout], Encoder], layout: Layout) -> Encoder:
    """Put `UnitLength` in place of the last ReLU, after which no two classes could have a negative cosine."""
    encoder, size = build(layout)
    return nn.Sequential(*list(encoder.children())[:-1], UnitLength()), size


ENCODERS: dict[str, dict[str, Callable[[Layout], Encoder]]] = {
    "windows": {
        "sensor-cnn": sensor_cnn,
        "sensor-views": sensor_views,
        "unit-sensor-cnn": partial(_unit, sensor_cnn),
    },
    "vectors": {"mlp": _mlp, "unit-mlp": partial(_unit, _mlp)},
    "images": {
        "simple-cnn": _simple_cnn,
        "resnet18": _resnet18,
        "unit-simple-cnn": partial(_unit, _simple_cnn),
    },
}


DEFAULT_NETWORKS = {
    "paper": {"windows": "sensor-cnn", "vectors": "mlp", "images": "simple-cnn"},
    "best": {"windows": "sensor-views", "vectors": "mlp", "images": "simple-cnn"},
}


def network_name(asked: str | None, preset: str, layout: Layout) -> str:
    """Return the network that was asked for, or the preset's choice for this kind of sample."""
    kind = layout.as_seen().kind
    name = asked or DEFAULT_NETWORKS[preset][kind]
    if name not in ENCODERS[kind]:
        raise FedsenseError(f"network={name} cannot read {kind}. Choose {' or '.join(ENCODERS[kind])}.")
    return name


def named_encoder(name: str, layout: Layout) -> Encoder:
    """Return one of the encoders that `network` names."""
    seen = layout.as_seen()
    return ENCODERS[seen.kind][name](seen)


def parameter_count(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
