"""The networks. Each is an encoder and a linear head, with no batch statistics and no dropout.

GroupNorm stands in for BatchNorm: batch statistics differ between skewed devices, and a batch of
one has none.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from common.errors import FedsenseError
from common.federation import Federation, Layout
from common.settings import Settings

FEATURE_SIZE = 128
CONVOLVED_SIZE = 64
GROUPS = 8


class Network(nn.Module):
    """Raw samples to logits. Scaling is part of the network, so an exported one includes it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, encoder: nn.Module, feature_size: int, federation: Federation, outputs: int) -> None:
        super().__init__()
        kind = federation.layout.as_seen().kind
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


def _convolutions(channels: int) -> nn.Module:
    """Return three strided convolutions, averaged over time into CONVOLVED_SIZE values."""
    layers: list[nn.Module] = []
    for out, kernel, stride in ((32, 9, 4), (32, 5, 2), (CONVOLVED_SIZE, 3, 2)):
        layers += [
            nn.Conv1d(channels, out, kernel, stride, padding=kernel // 2),
            nn.GroupNorm(1, out),
            nn.ReLU(),
        ]
        channels = out
    return nn.Sequential(*layers, MeanOverSpace())


def _sensor_cnn(layout: Layout) -> tuple[nn.Module, int]:
    return nn.Sequential(
        _convolutions(layout.shape[0]), nn.Linear(CONVOLVED_SIZE, FEATURE_SIZE), nn.ReLU()
    ), FEATURE_SIZE


class ThreeViews(nn.Module):
    """Describes a window's posture, vigour and pattern of movement, each apart from the others.

    Posture is the channels' levels, vigour the log energy of learnt filters, and pattern the
    convolutions of the movement scaled to unit strength. In one stack of convolutions, a new
    wearer's posture or vigour shifts every feature.
    """

    POSTURES, FILTERS = 32, 64

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.posture = nn.Linear(channels, self.POSTURES)
        self.filters = nn.Conv1d(channels, self.FILTERS, 9, stride=4, padding=4, bias=False)
        self.pattern = _convolutions(channels)

    def forward(self, windows: Tensor) -> Tensor:
        level = windows.mean(dim=2, keepdim=True)
        motion = windows - level
        strength = (motion.square().mean(dim=(1, 2), keepdim=True) + 1e-3).sqrt()
        vigour = (self.filters(motion).square().mean(dim=2) + 1e-4).log() / 4
        return torch.cat(
            [self.posture(level[:, :, 0]).tanh(), vigour, self.pattern(motion / strength)], dim=1
        )


def _sensor_views(layout: Layout) -> tuple[nn.Module, int]:
    return ThreeViews(layout.shape[0]), ThreeViews.POSTURES + ThreeViews.FILTERS + CONVOLVED_SIZE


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


ENCODERS: dict[str, dict[str, Callable[[Layout], tuple[nn.Module, int]]]] = {
    "windows": {"sensor-cnn": _sensor_cnn, "sensor-views": _sensor_views},
    "vectors": {"mlp": _mlp},
    "images": {"simple-cnn": _simple_cnn, "resnet18": _resnet18},
}


DEFAULT_NETWORKS = {
    "paper": {"windows": "sensor-cnn", "vectors": "mlp", "images": "simple-cnn"},
    "best": {"windows": "sensor-views", "vectors": "mlp", "images": "simple-cnn"},
}


def network_name(settings: Settings, layout: Layout) -> str:
    """Return the `network` setting, or the preset's choice for this kind of sample."""
    kind = layout.as_seen().kind
    name = settings.network or DEFAULT_NETWORKS[settings.preset][kind]
    if name not in ENCODERS[kind]:
        raise FedsenseError(f"network={name} cannot read {kind}. Choose {' or '.join(ENCODERS[kind])}.")
    return name


def build_network(settings: Settings, federation: Federation, outputs: int) -> Network:
    """Return the run's network. Its weights are yet to be set."""
    layout = federation.layout.as_seen()
    return Network(*ENCODERS[layout.kind][network_name(settings, layout)](layout), federation, outputs)
