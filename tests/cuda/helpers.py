"""Loaders over `image_file`, and what they should yield."""

import numpy as np
import torch

from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder, IntDecoder
from ffcv_pipeline.loader import Loader
from ffcv_pipeline.pipeline import State
from ffcv_pipeline.transforms import NormalizeImage, Squeeze, ToDevice, ToTensor, ToTorchImage

MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
SIDE, BATCH_SIZE, BATCHES = 15, 4, 12


def load(path, stages, label_device=None, **arguments):
    """`stages` follow the decoder. Labels are left out unless they are given a device."""
    pipelines = {
        "image": [CenterCropRGBImageDecoder((SIDE, SIDE), 1), *stages],
        "label": label_device and [IntDecoder(), ToTensor(), Squeeze(), ToDevice(label_device)],
    }
    return Loader(path, **{"batch_size": BATCH_SIZE, "num_workers": 2} | arguments, pipelines=pipelines)


def usual(device, dtype=torch.float32):
    return [ToTensor(), ToDevice(device), ToTorchImage(), NormalizeImage(MEAN, STD, dtype)]


def pixels(path):
    """Batches x samples x height x width x channels, from a pipeline that has no tensors."""
    return np.stack([batch for (batch,) in load(path, [])])


def normalised(path):
    """In float64, batches x samples x channels x height x width."""
    return torch.from_numpy((pixels(path) - MEAN) / STD).permute(0, 1, 4, 2, 3)


def run_stage(stage, batch, *before):
    """Through the public protocol. `before` are only declared, to say how the batch came about."""
    shape = (*batch.shape[2:], batch.shape[1]) if before else tuple(batch.shape[1:])
    state = State(False, batch.device, shape, batch.dtype)
    for operation in (*before, stage):
        state, _ = operation.declare_state_and_memory(state)
    return stage.generate_code()(batch, None)


def gpus_touched(path):
    """After loading to the last GPU, in a process that never chose one."""
    gpus = range(torch.cuda.device_count())
    device = torch.device("cuda", gpus[-1])
    loader = load(path, usual(device, torch.float16), device)
    next(iter(loader))
    assert sum(labels.sum() for _, labels in loader).item() == sum(range(48))
    contexts = [index for index in gpus if torch._C._cuda_hasPrimaryContext(index)]
    return {"contexts": contexts, "current": torch.cuda.current_device()}
