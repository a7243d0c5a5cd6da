"""From a detector's predictions for a loaded image to its source's pixels and ids, and to COCO's results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..errors import ConfigError
from ..sources.annotations.outlines import coco_tools


def map_to_source(
    prediction: Mapping[str, Any],
    target: Mapping[str, Any],
    category_ids: Sequence[Any] | None,
    flip_pairs: Sequence[tuple[int, int]],
) -> dict[str, Any]:
    """The matrix only scales, shifts and mirrors."""
    matrix, (height, width) = target["to_source"].cpu().float(), target["source_size"].tolist()
    scale, shift = matrix.diagonal()[:2], matrix[:2, 2]
    found = {name: value.detach() for name, value in prediction.items() if isinstance(value, torch.Tensor)}
    masks = found.pop("masks", None)
    result: dict[str, Any] = {
        name: value.cpu() for name, value in found.items() if name not in ("to_source", "source_size")
    }
    corners = (result["boxes"].float().reshape(-1, 2, 2) * scale + shift).sort(dim=1).values
    result["boxes"] = corners.clamp(torch.zeros(2), torch.tensor([width, height])).reshape(-1, 4)
    result["image_id"], result["category_ids"] = target["image_id"], _category_ids(result["labels"], category_ids)
    if masks is not None:
        result["masks"] = _source_masks(masks, scale, shift, height, width)
    if "keypoints" in result:
        points = result["keypoints"] = result["keypoints"].float().clone()
        points[..., :2] = (points[..., :2] + (scale < 0)) * scale + shift  # A flip takes x to width - 1 - x.
        points[..., :2] *= points[..., 2:] > 0
        if scale[0] < 0 and flip_pairs:
            left, right = map(list, zip(*flip_pairs, strict=True))
            for name in result.keys() & {"keypoints", "keypoints_scores"}:
                values, result[name] = result[name], result[name].clone()
                result[name][:, left + right] = values[:, right + left]
    return result


def _category_ids(labels: torch.Tensor, category_ids: Sequence[Any] | None) -> list[Any]:
    if category_ids is None:
        return labels.tolist()
    if strays := [label for label in labels.tolist() if not 0 <= label < len(category_ids)]:
        raise ConfigError(
            f"A prediction has the label {strays[0]}, but the dataset's labels run from 0 to {len(category_ids) - 1}. "
            "Give the model num_classes=len(loader.reader.class_names), and train it on this loader's labels."
        )
    return [category_ids[label] for label in labels.tolist()]


def _source_masks(
    masks: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, height: int, width: int
) -> torch.Tensor:
    """Interpolated where they are, which for a model's masks is its GPU, and then cut at one half."""
    if not len(masks):
        return torch.zeros((0, height, width), dtype=torch.bool)
    centres = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=2) + 0.5
    grid = ((centres - shift) / scale / torch.tensor(masks.shape[:-3:-1]) * 2 - 1).to(masks.device)
    planes = masks.reshape(1, len(masks), *masks.shape[-2:]).float()
    sampled = F.grid_sample(planes, grid[None], padding_mode="border", align_corners=False)[0]
    return ((sampled > 0.5) & (grid.abs() <= 1).all(dim=2)).cpu()


def coco_results(mapped: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One entry for each object whose label has an id in the source. Without scores, each has 1."""
    boxes, results = mapped["boxes"], []
    sized = torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dim=1).tolist()
    scores = mapped["scores"].tolist() if "scores" in mapped else [1.0] * len(sized)
    for number, (category, box, score) in enumerate(zip(mapped["category_ids"], sized, scores, strict=True)):
        if category is None:
            continue
        results.append({"image_id": mapped["image_id"], "category_id": category, "bbox": box, "score": score})
        if "masks" in mapped:
            runs = coco_tools().encode(np.asfortranarray(mapped["masks"][number].numpy(), np.uint8))
            results[-1]["segmentation"] = runs | {"counts": runs["counts"].decode()}
        if "keypoints" in mapped:
            results[-1]["keypoints"] = mapped["keypoints"][number].flatten().tolist()
    return results
