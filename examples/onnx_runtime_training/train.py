"""Feed ONNX Runtime's on-device training from the loader's NumPy batches. README.md has the commands.

torch only writes the starting graphs. ONNX Runtime does all the training and all the inference.
"""

import argparse
import logging
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from huggingface_hub import hf_hub_download
from onnxruntime.training import api, artifacts, onnxblock
from safetensors.torch import load_file

from ffcv_pipeline.errors import Error
from ffcv_pipeline.fields import NDArrayField
from ffcv_pipeline.fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    NDArrayDecoder,
    RandomResizedCropRGBImageDecoder,
)
from ffcv_pipeline.loader import Loader, OrderOption
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD
from ffcv_pipeline.transforms import RandomHorizontalFlip
from ffcv_pipeline.writer import DatasetWriter

Batches = Iterable[tuple[np.ndarray, np.ndarray]]
SIDE = 224
VOCABULARY, LENGTH = 64, 16


def retrain(
    model: torch.nn.Module,
    example: torch.Tensor,
    loss: artifacts.LossType,
    batches: Batches,
    options: argparse.Namespace,
) -> tuple[Path, Path]:
    """Train `model` with AdamW and clipping, and return its inference graphs from before and after."""
    folder = options.output
    before, after = folder / "before.onnx", folder / "after.onnx"
    graph = to_onnx(model, example, before)
    trained = [value.name for value in graph.graph.initializer if value.name not in dict(model.named_buffers())]
    artifacts.generate_artifacts(
        graph,
        requires_grad=trained,
        loss=loss,
        optimizer=onnxblock.optim.AdamW(clip_grad=onnxblock.optim.ClipGradNorm(1.0)),
        artifact_directory=folder,
    )
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, folder / "eval_model.onnx")
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(options.lr)
    module.train()
    for epoch in range(options.epochs):
        losses = []
        for inputs, targets in batches:
            # The loader gives labels as a column. Cross entropy wants them flat, and MSE in the output's shape.
            losses.append(module(inputs, targets[:, 0] if loss == artifacts.LossType.CrossEntropyLoss else targets))
            optimizer.step()
            module.lazy_reset_grad()
        print(f"epoch {epoch}: loss {np.mean(losses):.3g}", flush=True)
    module.export_model_for_inferencing(after, ["output"])
    return before, after


def to_onnx(model: torch.nn.Module, example: torch.Tensor, path: Path) -> onnx.ModelProto:
    # Eval mode with constant folding merges batch norm into the convolutions, which fixes its statistics. Left in
    # the graph, it would train on each batch's own statistics without a word.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            (example,),
            path,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            do_constant_folding=True,
            opset_version=17,
            dynamo=False,
        )
    graph = onnx.load(path)
    for node in graph.graph.node:
        if node.op_type == "LayerNormalization":  # Its gradient reads two optional outputs, which torch leaves out.
            node.output.extend([f"{node.name}/mean", f"{node.name}/inverse_deviation"])
    return graph


def predict(path: Path, batches: Batches) -> tuple[np.ndarray, np.ndarray]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    pairs = [(session.run(None, {"input": inputs})[0], targets) for inputs, targets in batches]
    outputs, targets = zip(*pairs, strict=True)
    return np.concatenate(outputs), np.concatenate(targets)


class PixelClassifier(torch.nn.Module):
    """A classifier that takes batches as the loader decodes them: uint8, with the channels last."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(IMAGENET_STD, dtype=torch.float32))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))


def images(options: argparse.Namespace) -> None:
    def loader(path: Path, stages: list, order: OrderOption) -> Loader:
        pipelines = {"image": stages, "label": [IntDecoder()]}  # With no ToTensor, batches are NumPy arrays.
        return Loader(path, options.batch_size, order=order, seed=0, drop_last=False, pipelines=pipelines)

    random_crop = RandomResizedCropRGBImageDecoder((SIDE, SIDE))
    train = loader(options.train, [random_crop, RandomHorizontalFlip()], OrderOption.RANDOM)
    held_out = loader(options.val, [CenterCropRGBImageDecoder((SIDE, SIDE), 224 / 256)], OrderOption.SEQUENTIAL)

    network = torchvision.models.get_model(options.arch)
    network.load_state_dict(load_file(hf_hub_download(f"timm/{options.arch}.a1_in1k", "model.safetensors")))
    example = torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8)
    for path in retrain(PixelClassifier(network), example, artifacts.LossType.CrossEntropyLoss, train, options):
        logits, labels = predict(path, held_out)
        print(f"{path}: held-out top-1 {np.mean(logits.argmax(1) == labels[:, 0]):.1%}")


class TokenScorer(torch.nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, width)
        self.norm = torch.nn.LayerNorm(width)
        self.score = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.score(self.norm(self.embedding(tokens))).mean(1)


def tokens(options: argparse.Namespace) -> None:
    """Each token has a hidden worth, and a sequence's target is their sum, scaled to a variance of about 1."""
    random = np.random.default_rng(0)
    worth = random.standard_normal(VOCABULARY).astype(np.float32)

    def loader(name: str, count: int) -> Loader:
        sequences = random.integers(VOCABULARY, size=(count, LENGTH))
        fields = {
            "tokens": NDArrayField(np.dtype("int64"), (LENGTH,)),
            "target": NDArrayField(np.dtype("float32"), (1,)),
        }
        path = options.output / f"{name}.ffcv"
        samples = [(ids, worth[ids].sum(keepdims=True) / LENGTH**0.5) for ids in sequences]
        DatasetWriter(path, fields, num_workers=1).from_indexed_dataset(samples)
        pipelines = {"tokens": [NDArrayDecoder()], "target": [NDArrayDecoder()]}
        return Loader(path, options.batch_size, order=OrderOption.RANDOM, seed=0, pipelines=pipelines)

    train, held_out = loader("train", 4096), loader("held_out", 512)
    torch.manual_seed(0)
    example = torch.zeros(1, LENGTH, dtype=torch.int64)
    for path in retrain(TokenScorer(), example, artifacts.LossType.MSELoss, train, options):
        scores, targets = predict(path, held_out)
        print(f"{path}: held-out MSE {np.mean((scores - targets) ** 2):.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = parser.add_subparsers(required=True, dest="task")
    for run, lr, batch_size, epochs in ((images, 1e-6, 8, 1), (tokens, 3e-3, 64, 5)):
        task = tasks.add_parser(run.__name__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
        task.set_defaults(run=run)
        task.add_argument("--lr", type=float, default=lr, help="AdamW's learning rate")
        task.add_argument("--batch-size", type=int, default=batch_size, help="samples a step")
        task.add_argument("--epochs", type=int, default=epochs, help="passes over the training file")
        task.add_argument("--output", type=Path, default=Path("runs", f"ort_{run.__name__}"), help="for the graphs")
    task = tasks.choices["images"]
    task.add_argument("train", type=Path, help="a dataset file whose labels are ImageNet's class numbers")
    task.add_argument("val", type=Path, help="another, of held-out images")
    task.add_argument("--arch", choices=["resnet18", "resnet50"], default="resnet18", help="timm's a1_in1k weights")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.INFO)
    onnxruntime.set_default_logger_severity(3)  # Errors only.
    try:
        options.run(options)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
