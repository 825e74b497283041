"""A classifier that answers with the nearest class mean."""

from dataclasses import dataclass

import numpy as np

from fedsense import extend as fs


class MeanOptions(fs.Options):
    step_size: float = fs.option(1.0, "How far a round moves each mean to the devices'", gt=0, le=1)


@dataclass
class MoveMeans(fs.Step):
    shape: tuple[int, int]
    step_size: float

    def up(self, count: int) -> dict[str, fs.ArraySpec]:
        return {"sums": fs.ArraySpec(self.shape), "counts": fs.CountSpec(self.shape[:1], high=count)}

    def local(self, arrays: fs.Arrays, task: fs.Task) -> fs.Upload:
        train = task.data.train
        members = train.y == np.arange(self.shape[0])[:, None]
        members[members.sum(axis=1) < task.settings.min_count] = False
        sums = members @ task.federation.scaled(train.x[:])
        return fs.Upload({"sums": sums, "counts": members.sum(axis=1)}, len(train))

    def update(self, state: fs.State, total: fs.Total) -> fs.State:
        means, counts = state["means"], total.arrays["counts"][:, None]
        gaps = (total.arrays["sums"] - counts * means) / np.maximum(counts, 1)
        return {"means": means + self.step_size * gaps}


class NearestMean(fs.Method):
    Options = MeanOptions
    options: MeanOptions

    def init(self) -> fs.State:
        return {"means": np.zeros((self.output_count, self.layout.scaled_count))}

    def steps(self, server_round: int) -> list[fs.Step]:
        return [MoveMeans((self.output_count, self.layout.scaled_count), self.options.step_size)]

    def model(self, state: fs.State) -> fs.StoredModel:
        return self.stored("centres", {"centres": state["means"]})
