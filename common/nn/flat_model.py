"""A network whose weights and gradients are each one flat vector.

One array travels far faster through Flower than many, and most federated update rules are one
line of arithmetic on such vectors.
"""

import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from common.agreement import Agreement
from common.arrays import Array
from common.device_data import Samples, in_blocks
from common.errors import FedsenseError
from common.nn.networks import Encoder, Network, parameter_count
from common.settings import Settings

INFERENCE_BATCH = 128


@cache
def _settle_kernels() -> None:
    """MKL picks each function's code at its first call.

    If two threads make that call at once, one may get a less exact result (PyTorch issue 188792).
    """
    for function in (torch.exp, torch.log, torch.sqrt, torch.tanh):
        for dtype in (torch.float32, torch.float64):
            function(torch.ones(1, dtype=dtype))


@cache
def cuda_fault() -> str | None:
    """Say why CUDA cannot be used, if so. PyTorch also reports a card for which it has no kernels."""
    if not torch.cuda.is_available():
        return "PyTorch sees no CUDA device"
    try:
        with warnings.catch_warnings(action="ignore"):
            images = torch.ones(1, 1, 2, 2, device="cuda")
            torch.conv2d(images, images).sum().item()
    except RuntimeError as error:
        return f"this PyTorch cannot use the GPU: {str(error).splitlines()[0]}"
    return None


def choose_accelerator(settings: Settings) -> torch.device:
    """Return CUDA when it works or is asked for, else the CPU, set up to give repeatable results."""
    torch.set_num_threads(settings.threads)
    _settle_kernels()
    if settings.accelerator == "cpu" or (fault := cuda_fault()):
        if settings.accelerator == "cuda":
            raise FedsenseError(f"accelerator=cuda, but {fault}. Set accelerator=cpu.")
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    return torch.device("cuda")


def initial_weights(network: nn.Module, rng: np.random.Generator) -> Array:
    """Draw weights as PyTorch does by default, but from `rng` instead of global state."""
    parts = []
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if isinstance(module, nn.GroupNorm | nn.LayerNorm | nn.BatchNorm1d):
                parts.append(np.full(parameter.numel(), float(name == "weight")))
            else:
                bound = getattr(module, "weight", parameter)[0].numel() ** -0.5
                parts.append(rng.uniform(-bound, bound, parameter.numel()))
    return np.concatenate(parts).astype(np.float32)


class FlatModel:
    """`weights` and `gradient` share memory with the network's parameters. The head comes last."""

    def __init__(self, network: Network, weights: Array, device: torch.device) -> None:
        self.device = device
        self.network = network.to(device)
        self.weights = torch.tensor(weights, device=device)
        self.gradient = torch.zeros_like(self.weights)
        start = 0
        for parameter in network.parameters():
            span = slice(start, start + parameter.numel())
            parameter.data = self.weights[span].view_as(parameter)
            parameter.grad = self.gradient[span].view_as(parameter)
            start = span.stop
        head_start = start - parameter_count(network.head)
        self.scopes = {"encoder": slice(0, head_start), "head": slice(head_start, start)}

    def tensor(self, array: Array) -> Tensor:
        """Copy an array to the model's device."""
        return torch.tensor(array, device=self.device)

    def backward(self, loss: Tensor) -> None:
        """Set `gradient` to that of a loss."""
        self.gradient.zero_()
        loss.backward()

    def export(self) -> Array:
        """Return a copy of the weights."""
        return to_array(self.weights)

    @torch.no_grad()
    def feature_blocks(self, samples: Samples, index: Array | slice = slice(None)) -> Iterator[Tensor]:
        """Yield the encoder's output for all samples, or for those at `index`, in order."""
        for block in in_blocks(samples, index):
            for batch in self.tensor(block).split(INFERENCE_BATCH):
                yield self.network.features(batch)

    @torch.no_grad()
    def logits(self, samples: Samples) -> Tensor:
        """Return the logits of all samples."""
        return torch.cat([self.network.head(block) for block in self.feature_blocks(samples)])


def with_linear_head(encoder: Encoder, federation: Agreement, weights: Array) -> Network:
    """Return the network that has these weights, whose number tells the head's size."""
    module, size = encoder
    outputs = (len(weights) - parameter_count(module)) // (size + 1)
    return Network(module, size, federation, nn.Linear(size, outputs))


def to_array(tensor: Tensor) -> Array:
    """Return a copy of a tensor as a NumPy array."""
    return tensor.detach().cpu().numpy().copy()
