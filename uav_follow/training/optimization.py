"""The training loop, its batches and its device."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import torch

from uav_follow.evaluation.parallel import ProgressCallback
from uav_follow.geometry.arrays import Array


def select_device() -> Any:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_tensor(array: Any) -> Any:
    """Return `array` as float32 on the device. Images (N, H, W, 3) become (N, 3, H, W), channels last."""
    tensor = torch.as_tensor(array).to(select_device())
    return (tensor.permute(0, 3, 1, 2) if tensor.dtype == torch.uint8 else tensor).float()


class _SeededBatches(torch.utils.data.Dataset):
    """One random batch per step, which depends only on the seed and the step's index."""

    def __init__(
        self, draw_batch: Callable[[np.random.Generator], list[Array]], count: int, seed: int
    ) -> None:
        self._draw_batch, self._count, self._seed = draw_batch, count, seed

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> list[Array]:
        return self._draw_batch(np.random.default_rng([self._seed, index]))


def create_batch_loader(
    draw_batch: Callable[[np.random.Generator], list[Array]], step_count: int, seed: int, core_count: int
) -> Any:
    """Return the batches. While a GPU trains, `core_count` forked workers draw them."""
    worker_count = core_count * torch.cuda.is_available()
    return torch.utils.data.DataLoader(
        _SeededBatches(draw_batch, step_count, seed),
        batch_size=None,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
    )


def minimize_loss(
    compute_loss: Callable[[Any], Any],
    batches: Collection[Any],
    parameter_groups: Iterable[dict[str, Any]],
    report_progress: ProgressCallback = lambda _: None,
) -> None:
    """Take one AdamW step per batch, with gradient clipping, a linear warm-up and a linear decay."""
    step_count = len(batches)
    optimizer = torch.optim.AdamW(parameter_groups, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.05 * step_count), 1.05 * (1 - step / step_count), 1.0)
    )
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for step, batch in enumerate(batches):
        loss = compute_loss(batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5.0)
        optimizer.step()
        schedule.step()
        report_progress(step / step_count)
