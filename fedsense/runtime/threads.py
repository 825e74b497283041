"""Holding NumPy's BLAS to the run's thread count, on which its rounding can depend."""

from functools import lru_cache

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _blas() -> ThreadpoolController:
    # Finding the libraries takes milliseconds, too long to repeat for every message.
    return ThreadpoolController().select(user_api="blas")


def limit_threads(count: int) -> None:
    """Set the number of BLAS threads of this process."""
    _blas().limit(limits=count)
