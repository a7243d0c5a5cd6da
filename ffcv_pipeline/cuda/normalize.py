"""Normalising a tensor."""

import numpy as np
import torch


def normalize(batch: torch.Tensor, mean: np.ndarray, std: np.ndarray, axis: int, dtype: torch.dtype) -> torch.Tensor:
    """`(batch - mean) / std` along an axis, in the batch's own layout."""
    shape = [-1 if dimension == axis else 1 for dimension in range(batch.ndim)]
    precise = torch.float64 if dtype == torch.float64 else torch.float32
    centre, spread = (torch.tensor(x, dtype=precise, device=batch.device).view(shape) for x in (mean, std))
    return (batch - centre).div_(spread).to(dtype)
