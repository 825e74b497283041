"""Random views of a batch, which differ in all but what a sample shows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.arrays import Array
from common.models.triads import find_triads
from common.nn.options import SelfSupervisedOptions
from common.steps import Task

# At strength 1. Gains are the deviations of their logarithms; offsets and noise are in a channel's scale.
CROP, GAIN, OFFSET, NOISE, TURN_RADIANS = 0.25, 0.2, 0.1, 0.05, 0.15
COLOUR_GAIN, GREY_CHANCE = 0.25, 0.2


class Views:
    """Draws from the device's stream for the round."""

    def __init__(self, task: Task, options: SelfSupervisedOptions) -> None:
        self._rng, self._federation = task.rng("views"), task.federation
        self._strength, self._corruption = options.view_strength, options.corruption
        # A sensor's fit varies no further than at 1: more would hide postures, which tell activities apart.
        self._misfit = min(self._strength, 1)
        self._triads = find_triads(task.federation.layout.channels, task.settings)[:, :3]

    def __call__(self, batch: Tensor) -> Tensor:
        return {2: self._of_vectors, 3: self._of_windows, 4: self._of_images}[batch.ndim](batch.float())

    def _normal(self, like: Tensor, spread: float, *shape: int) -> Tensor:
        return like.new_tensor(spread * self._rng.standard_normal(shape, dtype=np.float32))

    def _of_vectors(self, batch: Tensor) -> Tensor:
        """Replace a share of each sample's features with those of other samples in the batch."""
        donors = torch.tensor(self._rng.integers(len(batch), size=batch.shape), device=batch.device)
        swapped = self._rng.random(batch.shape, dtype=np.float32) < self._corruption
        return torch.where(torch.tensor(swapped, device=batch.device), batch.gather(0, donors), batch)

    def _crops(self, count: int, axes: int, most: float) -> tuple[Array, Array]:
        """Return the sizes and the starts of random parts of 0 to 1."""
        sizes = np.exp(-most * self._strength * self._rng.random((count, axes)))
        return sizes, (1 - sizes) * self._rng.random((count, axes))

    def _of_windows(self, batch: Tensor) -> Tensor:
        """Another moment, pace, vigour and fit of the sensor, and some noise."""
        count, channels, steps = batch.shape
        sizes, starts = self._crops(count, 1, CROP)
        times = batch.new_tensor(starts * (steps - 1) + sizes * np.arange(steps))[:, None]
        before = times.long().expand_as(batch)
        after = (before + 1).clamp(max=steps - 1)
        batch = self._turns(batch) @ batch.gather(2, before).lerp(batch.gather(2, after), times.frac())
        level, scale = batch.mean(dim=2, keepdim=True), batch.new_tensor(self._federation.scale)[:, None]
        shifts = self._normal(batch, OFFSET, count, channels, 1) + self._normal(batch, NOISE, *batch.shape)
        vigour = self._normal(batch, self._strength * GAIN, count, channels, 1).exp()
        return (batch - level) * vigour + level + self._misfit * scale * shifts

    def _turns(self, batch: Tensor) -> Tensor:
        """Return (samples, channels, channels) matrices that turn all of a sample's sensors alike."""
        square = self._normal(batch, self._misfit * TURN_RADIANS / 2**0.5, len(batch), 3, 3)
        turns = torch.linalg.matrix_exp(square - square.mT)
        matrices = torch.eye(batch.shape[1], device=batch.device).repeat(len(batch), 1, 1)
        for triad in self._triads:
            matrices[:, triad[:, None], triad] = turns
        return matrices

    def _of_images(self, batch: Tensor) -> Tensor:
        """A resized crop, perhaps mirrored or grey, with another brightness, contrast and saturation."""
        count, colours_first = len(batch), batch.permute(0, 3, 1, 2)
        sizes, starts = self._crops(count, 2, 2 * CROP)
        frames = np.zeros((count, 2, 3))
        frames[:, [0, 1], [0, 1]], frames[:, :, 2] = sizes, 2 * starts + sizes - 1
        frames[:, 0, 0] *= self._rng.choice([-1, 1], count)
        grid = functional.affine_grid(
            batch.new_tensor(frames), list(colours_first.shape), align_corners=False
        )
        cut = functional.grid_sample(colours_first, grid, padding_mode="border", align_corners=False)
        gains = self._normal(batch, self._strength * COLOUR_GAIN, 3, count, 1, 1, 1)
        brightness, contrast, saturation = gains.exp()
        has_colour = batch.new_tensor(self._rng.random((count, 1, 1, 1)) >= GREY_CHANCE * self._strength)
        grey, level = cut.mean(dim=1, keepdim=True), cut.mean(dim=(1, 2, 3), keepdim=True)
        varied = level + contrast * (grey - level + saturation * has_colour * (cut - grey))
        return torch.permute(brightness * varied, (0, 2, 3, 1))
