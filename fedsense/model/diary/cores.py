"""Judging a long recording on every core."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from loky import cpu_count
from threadpoolctl import threadpool_limits

from common.arrays import Array
from common.device_data import MODEL_BLOCK, in_blocks
from fedsense.model.over_time import Judge
from fedsense.model.stages import Judgement


@contextmanager
def on_all_cores(judge: Judge) -> Iterator[Judge]:
    """Yield a judge that gives each thread a block of windows. BLAS's own threads would mostly wait."""

    def shared_out(samples: Array) -> Judgement:
        found = pool.map(judge, in_blocks(samples, most=MODEL_BLOCK))
        return Judgement(*map(np.concatenate, zip(*found, strict=True)))

    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(cpu_count()) as pool:
        yield shared_out
