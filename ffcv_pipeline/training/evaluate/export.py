"""A run's model as an ONNX file that has been checked against torch."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..._utils.extras import require
from ...errors import ConfigError, Error
from ..config import Config
from ..messages import first_line, say, warn
from ..model.architectures import build_model
from ..model.card import Card, ask_for_factory, read_card, settings_in, weights_in
from ..model.checks import initialize_lazy_layers
from ..model.layers import add_blurpool, has_blurpool, logits_in
from ..model.weights import read_weights
from ..run.folder import MODEL_CARD, write_atomically

_TOLERANCE = 1e-3  # Of the largest logit. Folding batch norm into the convolutions changes the rounding.


def export(folder: Path, output: Path, *, best: bool = False, arch: str | None = None) -> None:
    """Write `output`, unless ONNX Runtime's logits differ from torch's."""
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx", "Exporting")
    if output.suffix != ".onnx" or not output.parent.is_dir():
        raise ConfigError(f"Cannot export to {output}. Give a name that ends in .onnx, in a folder that exists.")
    card = read_card(folder)
    if arch is None:
        ask_for_factory(card, "--arch")
    card["arch"] = arch or card["arch"]
    model = _load_model(folder, card, best)
    side = card["preprocessing"]["resolution"]
    shapes = [(1, 3, side, side), (3, 3, side + 32, side + 75)]
    proto = _convert(model, side, free_size=True) if _accepts(model, shapes[1]) else None
    if proto is None:
        shapes[1] = (3, 3, side, side)
        proto = _convert(model, side, free_size=False)
        warn(f"{card['arch']} can only be exported for one image size, so the model takes {side} x {side} px.")
    for name, value in card.items():
        proto.metadata_props.add(key=name, value=value if isinstance(value, str) else json.dumps(value))
    data = proto.SerializeToString()
    difference = _compare(model, data, shapes)
    write_atomically(output, data)
    say(f"Wrote {output} ({len(data) / 1e6:.1f} MB). ONNX Runtime's logits are within {difference:.1e} of torch's.")


class _Logits(nn.Module):
    """A model without whatever else it returns."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return logits_in(self.model(images))


def _load_model(folder: Path, card: Card, best: bool) -> nn.Module:
    path = weights_in(folder, best=best)
    say(f"Exporting {path}")
    weights, side = read_weights(path), card["preprocessing"]["resolution"]
    model = build_model(card["arch"], card["num_classes"], card["arguments"])
    sizes = {"resolution.min_res": side, "resolution.max_res": side}
    initialize_lazy_layers(model, Config().with_values(settings_in(card) | sizes))
    if has_blurpool(weights):
        add_blurpool(model)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ConfigError(
            f"{path} does not fit {card['arch']} as {MODEL_CARD} describes it. Is it from another run?"
        ) from error
    return _Logits(model).eval()


@torch.no_grad()
def _accepts(model: nn.Module, shape: tuple[int, ...]) -> bool:
    try:
        model(torch.zeros(shape))
    except (RuntimeError, AssertionError, ValueError):
        return False
    return True


def _convert(model: nn.Module, side: int, *, free_size: bool) -> Any:
    """The ONNX model, or None if its image size was to be free and cannot be."""
    axes = {0: "batch", 2: "height", 3: "width"} if free_size else {0: "batch"}
    # The exporter takes a dimension of 1 for a constant, and equal ones for the same, in any layer.
    example = torch.zeros(2, 3, side + 96, side + 160) if free_size else torch.zeros(2, 3, side, side)
    logging.disable(logging.ERROR)  # The exporter logs and warns at length about its internals.
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                model,
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        if free_size:
            return None
        raise Error(f"torch could not convert this model to ONNX ({first_line(error.__cause__ or error)}).") from error
    finally:
        logging.disable(logging.NOTSET)
    proto = program.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of this installation.
    dimensions = proto.graph.input[0].type.tensor_type.shape.dim
    return None if free_size and not (dimensions[2].dim_param and dimensions[3].dim_param) else proto


@torch.no_grad()
def _compare(model: nn.Module, data: bytes, shapes: list[tuple[int, int, int, int]]) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    worst = 0.0
    for shape in shapes:
        images = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        expected = model(torch.from_numpy(images)).numpy()
        difference = float(np.abs(session.run(None, {"images": images})[0] - expected).max())
        if not difference <= _TOLERANCE * max(float(np.abs(expected).max()), 1):
            raise Error(
                f"ONNX Runtime's logits differ from torch's by {difference:.3g} for images of shape {shape}, "
                "so nothing was written. If the run diverged, try --best."
            )
        worst = max(worst, difference)
    return worst
