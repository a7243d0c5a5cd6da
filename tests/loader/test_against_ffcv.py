"""One script, run with either library. `library(name)` imports one of its modules."""

import importlib
import inspect

import numpy as np
import pytest
import torch

import ffcv_pipeline
from tests.support.pictures import picture
from tests.support.stored import psnr

NAMES = {
    "": "Loader DatasetWriter __version__",
    ".writer": "DatasetWriter",
    ".reader": "Reader",
    ".loader": "Loader OrderOption",
    ".loader.loader": "Loader OrderOption ORDER_TYPE",
    ".fields": "Field IntField FloatField BytesField JSONField NDArrayField TorchTensorField RGBImageField",
    ".fields.decoders": "IntDecoder FloatDecoder BytesDecoder NDArrayDecoder SimpleRGBImageDecoder "
    "RandomResizedCropRGBImageDecoder CenterCropRGBImageDecoder",
    ".fields.base": "Field ARG_TYPE",
    ".fields.basics": "IntField FloatField IntDecoder FloatDecoder",
    ".fields.bytes": "BytesField BytesDecoder",
    ".fields.json": "JSONField",
    ".fields.ndarray": "NDArrayField TorchTensorField NDArrayDecoder",
    ".fields.rgb_image": "RGBImageField SimpleRGBImageDecoder ResizedCropRGBImageDecoder "
    "RandomResizedCropRGBImageDecoder CenterCropRGBImageDecoder",
    ".transforms.ops": "ToTensor ToDevice ToTorchImage Convert View",
    ".transforms.common": "Squeeze",
    ".transforms.flip": "RandomHorizontalFlip",
    ".transforms.normalize": "NormalizeImage",
    ".transforms.cutout": "Cutout",
    ".transforms.translate": "RandomTranslate",
    ".transforms.mixup": "ImageMixup LabelMixup MixupToOneHot",
    ".transforms.module": "ModuleWrapper",
    ".transforms.color_jitter": "RandomBrightness RandomContrast RandomSaturation",
    ".transforms.poisoning": "Poison",
    ".transforms.replace_label": "ReplaceLabel",
    ".transforms.random_resized_crop": "RandomResizedCrop",
    ".pipeline": "PipelineSpec Compiler",
    ".pipeline.operation": "Operation State AllocationQuery",
    ".pipeline.state": "State",
    ".pipeline.allocation_query": "AllocationQuery",
    ".pipeline.compiler": "Compiler",
    ".pipeline.pipeline_spec": "PipelineSpec",
    ".traversal_order": "Sequential Random QuasiRandom",
    ".traversal_order.sequential": "Sequential",
    ".traversal_order.random": "Random",
    ".traversal_order.quasi_random": "QuasiRandom",
    ".traversal_order.base": "TraversalOrder",
}


def find(package, module, name):
    return getattr(importlib.import_module(package.__name__ + module), name)


@pytest.mark.parametrize("module", NAMES)
def test_every_name_takes_the_same_arguments(ffcv, module):
    for name in NAMES[module].split():
        ours, theirs = find(ffcv_pipeline, module, name), find(ffcv, module, name)
        if not inspect.isclass(theirs) or name in ("OrderOption", "Operation"):
            continue
        our_parameters = list(inspect.signature(ours).parameters.values())
        for place, parameter in enumerate(inspect.signature(theirs).parameters.values()):
            assert our_parameters[place].name == parameter.name, name
            if parameter.default is not parameter.empty:  # None stands for a default that is worked out.
                assert repr(our_parameters[place].default) in ("None", repr(parameter.default)), (name, parameter.name)


def test_star_import_of_transforms(ffcv):
    assert set(find(ffcv, ".transforms", "__all__")) <= set(ffcv_pipeline.transforms.__all__)


def write(package, path):
    fields = importlib.import_module(package.__name__ + ".fields")
    kinds = {
        "photo": fields.RGBImageField("proportion", 120),
        "icon": fields.RGBImageField("raw"),
        "label": fields.IntField(),
        "weight": fields.FloatField(),
        "blob": fields.BytesField(),
        "notes": fields.JSONField(),
        "array": fields.NDArrayField(np.dtype("<f4"), (2, 3)),
        "tensor": fields.TorchTensorField(torch.int16, (4,)),
    }
    rows = [
        (
            picture(n, 100 + n, 150 - n),
            picture(n, 9, 11),
            n - 5,
            n / 3,
            np.arange(n + 1, dtype=np.uint8),
            {"n": [n] * n},
            np.arange(n, n + 6, dtype="<f4").reshape(2, 3),
            torch.arange(n, n + 4, dtype=torch.int16),
        )
        for n in range(21)
    ]
    package.DatasetWriter(str(path), kinds, num_workers=1).from_indexed_dataset(rows)


def load(package, path):
    class Stretching(find(package, ".fields.decoders", "CenterCropRGBImageDecoder")):
        """As FFCV's own does when it is not square."""

        get_crop_generator = staticmethod(find(package, ".fields.rgb_image", "get_center_crop"))

    pipelines = {"photo": [Stretching((48, 40), 0.9), find(package, ".transforms", "ToTensor")()]}
    loader = package.Loader(str(path), 8, num_workers=1, pipelines=pipelines, drop_last=False)
    assert len(loader) == 3
    return [
        torch.cat(column) for column in zip(*([output.clone() for output in batch] for batch in loader), strict=True)
    ]


@pytest.mark.parametrize("writer", ["ffcv", "ffcv_pipeline"])
def test_both_loaders_give_the_same_for_every_field(ffcv, tmp_path, writer):
    write(importlib.import_module(writer), tmp_path / "f")
    ours, theirs = load(ffcv_pipeline, tmp_path / "f"), load(ffcv, tmp_path / "f")
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    assert min(psnr(a.numpy(), b.numpy()) for a, b in zip(ours[0], theirs[0], strict=True)) > 40
    assert all(torch.equal(ours[field], theirs[field]) for field in (1, 2, 3, 6, 7))
    # FFCV leaves whatever was there before after the end of a value.
    assert torch.equal(ours[4], theirs[4].tril()) and torch.equal(
        ours[4], torch.arange(21).byte().expand(21, 21).tril()
    )
    assert ffcv_pipeline.fields.JSONField.unpack(ours[5]) == [{"n": [n] * n} for n in range(21)]
