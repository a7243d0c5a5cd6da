"""Handing each sample its own list of operations, for the kernels that take one."""

import numpy as np

from ..kernels.sample import SampleKernel
from ..pipeline._program import Call


def call(kernel: SampleKernel, operations: np.ndarray, amounts: np.ndarray | float) -> Call:
    """`operations` has a row for each sample. The layout is that of `kernels.colour.OPERATIONS`."""
    pairs = np.empty((*operations.shape, 2))
    pairs[..., 0], pairs[..., 1] = operations, amounts
    parameters = np.zeros(len(pairs), kernel.parameters)
    parameters["first"], parameters["count"] = np.arange(len(pairs)) * pairs.shape[1], pairs.shape[1]
    return Call(kernel, parameters, pairs)
