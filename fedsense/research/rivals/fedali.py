"""FedAli (Ek et al., 2024): a transformer that mixes each token with a prototype of the federation's."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsense import extend as fs
from fedsense.extend import networks
from fedsense.research.rivals.options import FedAliOptions
from fedsense.research.rivals.sinkhorn import sinkhorn

BLOCKS, WIDTH, HEADS, PROTOTYPES = 2, 32, 2, 64
BANKS = (BLOCKS, PROTOTYPES, WIDTH)
PATCHES, IMAGE_PATCHES = 8, 4  # along a window or a vector, and along each side of an image
TEMPERATURE, SINKHORN_STEPS, KMEANS_STEPS = 0.05, 3, 10


def patches(samples: Tensor) -> Tensor:
    """Cut samples into (n, tokens, values), padding their ends."""
    if samples.ndim == 4:
        height, width = (math.ceil(side / IMAGE_PATCHES) for side in samples.shape[2:])
        ends = (
            0,
            -samples.shape[3] % (IMAGE_PATCHES * width),
            0,
            -samples.shape[2] % (IMAGE_PATCHES * height),
        )
        return functional.unfold(functional.pad(samples, ends), (height, width), stride=(height, width)).mT
    steps, values = samples.shape[1], samples.flatten(1)
    values = functional.pad(values, (0, -steps % PATCHES * values.shape[1] // steps))
    return torch.unflatten(values, 1, (PATCHES, -1))


def followed(bank: Tensor, tokens: Tensor, ids: Tensor, decay: float) -> Tensor:
    """Move each prototype towards the mean of its tokens."""
    members = functional.one_hot(ids, len(bank)).T.float()
    counts = members.sum(dim=1, keepdim=True)
    return bank.lerp(members @ tokens / counts.clamp(min=1), (1 - decay) * (counts > 0))


class Alignment(nn.Module):
    """unit((1 - beta) x + beta GLU(sg p)), for the global prototype p that x is matched with."""

    def __init__(self, width: int, options: FedAliOptions) -> None:
        super().__init__()
        self.options, self.gate = options, nn.Linear(width, 2 * width)
        self.local_bank: Tensor | None = None  # only in training

    def forward(self, tokens: Tensor, bank: Tensor) -> Tensor:
        ids = self._matches(tokens.detach().flatten(0, 1), bank).view(tokens.shape[:2])
        gated = functional.embedding(ids, functional.glu(self.gate(bank)))
        return functional.normalize(tokens.lerp(gated, self.options.alignment_weight), dim=2)

    def _matches(self, tokens: Tensor, bank: Tensor) -> Tensor:
        if self.local_bank is None:  # Sinkhorn would make an answer depend on the rest of its batch
            return (tokens @ functional.normalize(bank).T).argmax(dim=1)
        cosines = functional.normalize(tokens) @ functional.normalize(torch.cat([self.local_bank, bank])).T
        local, shared = sinkhorn(cosines / TEMPERATURE, SINKHORN_STEPS).chunk(2, dim=1)
        self.local_bank = followed(self.local_bank, tokens, local.argmax(dim=1), self.options.bank_decay)
        return shared.argmax(dim=1)


class AttentionBlock(nn.Module):
    def __init__(self, options: FedAliOptions) -> None:
        super().__init__()
        self.norm, self.alignment = nn.LayerNorm(WIDTH), Alignment(WIDTH, options)
        self.attention, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.dense = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, tokens: Tensor, bank: Tensor) -> Tensor:
        aligned = WIDTH**0.5 * self.alignment(self.norm(tokens), bank)  # the length that the norm gave them
        queries, keys, values = self.attention(aligned).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        return torch.add(tokens, self.dense(tokens))


class Transformer(nn.Module):
    """The global banks come first among its weights, and get no gradient."""

    def __init__(self, shape: tuple[int, ...], options: FedAliOptions) -> None:
        super().__init__()
        _, tokens, values = patches(torch.zeros(1, *shape)).shape
        self.banks, self.places = nn.Embedding(BLOCKS * PROTOTYPES, WIDTH), nn.Embedding(tokens, WIDTH)
        self.embed = nn.Linear(values, WIDTH)
        self.blocks = nn.ModuleList(AttentionBlock(options) for _ in range(BLOCKS))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, samples: Tensor) -> Tensor:
        tokens = self.embed(patches(samples)) + self.places.weight
        for block, bank in zip(self.blocks, self.banks.weight.detach().view(BANKS), strict=True):
            tokens = block(tokens, bank)
        return torch.mean(self.norm(tokens), dim=1)


class FedAliClient(networks.SupervisedClient):
    def begin(self, arrays: fs.Arrays) -> None:
        self.layers = [layer for layer in self.model.network.modules() if isinstance(layer, Alignment)]
        banks = arrays["weights"][: math.prod(BANKS)].reshape(BANKS)
        for layer, bank in zip(self.layers, banks, strict=True):
            layer.local_bank = self.model.tensor(bank)

    def upload(self) -> fs.Arrays:
        banks = torch.stack([layer.local_bank for layer in self.layers if layer.local_bank is not None])
        return super().upload() | {"banks": banks.cpu().numpy()}


class FedAli(networks.FedAvg):
    """FedAvg, and k-means on each block's local banks from their weighted mean."""

    def update(self, state: fs.State, total: fs.Total) -> fs.State:
        local = np.stack([each.arrays["banks"] for each in total.each], axis=1)
        banks = np.average(local, axis=1, weights=[each.count for each in total.each])
        for centres, points in zip(banks, local.reshape(len(local), -1, local.shape[3]), strict=True):
            for _ in range(KMEANS_STEPS):
                ids = (np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
                for used in np.unique(ids):
                    centres[used] = points[ids == used].mean(axis=0)
        weights = super().update(state, total)["weights"]
        weights[: banks.size] = banks.ravel()
        return {"weights": weights}


class FedAliMethod(networks.SupervisedMethod):
    Options = FedAliOptions
    options: FedAliOptions
    defaults: ClassVar = {"optimiser": "adam", "learning-rate": 1e-4, "batch-size": 64, "local-epochs": 5}
    client_class = FedAliClient
    sees_devices = True

    @classmethod
    def idle_keys(cls, settings: Any, layout: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        yield "strategy=fedali", ("network",)

    def encoder(self) -> tuple[nn.Module, int]:
        shape = self.layout.shape
        return Transformer(shape[-1:] + shape[:-1], self.options), WIDTH

    def returned(self, count: int) -> dict[str, fs.ArraySpec]:
        return super().returned(count) | {"banks": fs.ArraySpec(BANKS)}

    def strategy(self) -> FedAli:
        return FedAli()
