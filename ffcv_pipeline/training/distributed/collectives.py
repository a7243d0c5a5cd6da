"""What the ranks exchange for a step. Every rank must call each of these at the same point."""

import warnings
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .ranks import Ranks

Problem = TypeVar("Problem")


def all_reduce_sum(values: Tensor, ranks: Ranks) -> None:
    """In place. On a GPU this is only queued."""
    if ranks.count > 1:
        dist.all_reduce(values)


def all_reduce_max(values: Tensor, ranks: Ranks) -> None:
    """In place. On a GPU this is only queued."""
    if ranks.count > 1:
        dist.all_reduce(values, dist.ReduceOp.MAX)


def first_problem(problem: Problem | None, ranks: Ranks) -> Problem | None:
    """The problem of the lowest rank that has one, so that all act on it together. It waits for the device."""
    problems = [problem] * ranks.count
    if ranks.count > 1:
        dist.all_gather_object(problems, problem)
    return next(filter(None, problems), None)


@torch.no_grad()
def broadcast_weights(model: nn.Module, ranks: Ranks) -> None:
    """Give every rank rank 0's parameters and buffers."""
    if ranks.count > 1:
        for tensor in (*model.parameters(), *model.buffers()):
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, 0)
            tensor.copy_(shared)


def wrap_in_ddp(model: nn.Module, ranks: Ranks) -> DistributedDataParallel:
    """The model with rank 0's weights, whose gradients are averaged while the backward pass is still running."""
    on_gpu = ranks.device.type == "cuda"
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Newer torch renames broadcast_buffers.
        # Training does not read batch norm's statistics, and validation shares them first.
        parallel = DistributedDataParallel(model, [ranks.device.index] if on_gpu else None, broadcast_buffers=False)
    if not on_gpu and ranks.count > 2:
        parallel.register_comm_hook(ranks.count, _mean_in_rank_order)
    return parallel


def _mean_in_rank_order(count: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """The order in which all-reduce adds three or more terms depends on their place in the bucket, and buckets are
    rearranged after a process's first step. A resumed run would then differ from an unbroken one in the last bit."""
    terms = [torch.empty_like(bucket.buffer()) for _ in range(count)]
    dist.all_gather(terms, bucket.buffer())
    mean: torch.futures.Future[Tensor] = torch.futures.Future()
    mean.set_result(sum(terms[1:], terms[0]) / count)
    return mean
