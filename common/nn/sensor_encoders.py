"""Encoders of sensor windows, of any length. They take (n, steps, channels)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.agreement import Layout

FEATURE_SIZE = 128


class StridedConv(nn.Module):
    """A 1-D convolution whose kernel is twice its stride.

    At these sizes one matrix product over pairs of frames is much faster on a CPU than `nn.Conv1d`.
    """

    def __init__(self, channels: int, out: int, stride: int, *, bias: bool = True) -> None:
        super().__init__()
        self.stride = stride
        self.kernel = nn.Linear(2 * stride * channels, out, bias=bias)

    def forward(self, signal: Tensor) -> Tensor:
        _, steps, channels = signal.shape
        frame_count = max(-(-steps // self.stride), 2)
        if missing := frame_count * self.stride - steps:
            signal = functional.pad(signal, (0, 0, 0, missing))
        frames = signal.reshape(-1, frame_count, self.stride * channels)
        convolved: Tensor = self.kernel(torch.cat([frames[:, :-1], frames[:, 1:]], dim=2))
        return convolved


class ConvStack(nn.Module):
    """Three rectified convolutions, then the maximum over time."""

    SIZE = 64

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [StridedConv(channels, 32, 4), StridedConv(32, 32, 2), StridedConv(32, self.SIZE, 2)]
        )

    def forward(self, signal: Tensor) -> Tensor:
        for layer in self.layers:
            signal = layer(signal).relu()
        return signal.amax(dim=1)


def _log_energy(signal: Tensor) -> Tensor:
    return ((signal * signal).mean(dim=1) + 1e-4).log() / 4


class ThreeViews(nn.Module):
    """Describes a window's posture, vigour and pattern of movement, each apart from the others.

    Posture is the channels' levels. Vigour is the log energy of the channels, of their changes and
    of learnt filters. Pattern is the convolutions of the movement at unit strength. In one stack of
    convolutions, a new wearer's posture or vigour would shift every feature.
    """

    POSTURES, FILTERS = 32, 64

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.size = self.POSTURES + 2 * channels + self.FILTERS + ConvStack.SIZE
        self.posture = nn.Linear(channels, self.POSTURES)
        self.filters = StridedConv(channels, self.FILTERS, 4, bias=False)
        self.pattern = ConvStack(channels)

    def forward(self, windows: Tensor) -> Tensor:
        level = windows.mean(dim=1)
        motion = windows.contiguous() - level[:, None]
        strength = ((motion * motion).mean(dim=(1, 2), keepdim=True) + 1e-3).sqrt()
        vigour = map(_log_energy, (motion, motion[:, 1:] - motion[:, :-1], self.filters(motion)))
        return torch.cat([self.posture(level).tanh(), *vigour, self.pattern(motion / strength)], dim=1)


def sensor_cnn(layout: Layout) -> tuple[nn.Module, int]:
    """Return the plain 1-D CNN and the size of its output."""
    return nn.Sequential(
        ConvStack(layout.shape[0]), nn.Linear(ConvStack.SIZE, FEATURE_SIZE), nn.ReLU()
    ), FEATURE_SIZE


def sensor_views(layout: Layout) -> tuple[nn.Module, int]:
    """Return the three-view encoder and the size of its output."""
    encoder = ThreeViews(layout.shape[0])
    return encoder, encoder.size
