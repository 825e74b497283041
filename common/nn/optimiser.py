"""SGD and Adam on a flat model.

torch.optim's first step would cost a device's process 1.6 CPU s of imports.
"""

import torch

from common.nn.flat_model import FlatModel
from common.nn.options import NetworkOptions

BETA_2, EPSILON = 0.999, 1e-8


class Optimiser:
    def __init__(self, model: FlatModel, options: NetworkOptions) -> None:
        self._model, self._options, self._steps = model, options, 0
        self._velocity = torch.zeros_like(model.weights)
        self._squares = torch.zeros_like(model.weights) if options.optimiser == "adam" else None

    def step(self) -> None:
        """Move the weights against the gradient."""
        options, weights, gradient = self._options, self._model.weights, self._model.gradient
        if options.clip_norm:
            gradient.mul_((options.clip_norm / gradient.norm()).clamp(max=1))
        if options.weight_decay:
            gradient.add_(weights, alpha=options.weight_decay)
        torch.add(gradient, self._velocity, alpha=options.momentum, out=self._velocity)
        self._steps += 1
        if self._squares is None:
            weights.sub_(self._velocity, alpha=options.learning_rate)
            return
        self._squares.lerp_(gradient.square(), 1 - BETA_2)
        rate = options.learning_rate * (1 - options.momentum) / (1 - options.momentum**self._steps)
        spread = (self._squares / (1 - BETA_2**self._steps)).sqrt_().add_(EPSILON)
        weights.addcdiv_(self._velocity, spread, value=-rate)
