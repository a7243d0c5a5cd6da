"""Annotations follow an image that is decoded on the GPU."""

import torch

from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import GeometryDecoder, RandomResizedCropRGBImageDecoder, ResizeRGBImageDecoder
from ffcv_pipeline.pipeline import PipelineSpec
from ffcv_pipeline.transforms import RandomHorizontalFlip, ToDevice, ToTensor
from tests.support.annotated import write_annotated


def test_the_batches_are_those_of_the_cpu(gpu, kernel, pictures, tmp_path):
    path, ending = write_annotated(tmp_path / "f", pictures[:6], "jpg"), [ToTensor(), ToDevice(gpu)]
    pipelines = {
        "image": [RandomResizedCropRGBImageDecoder(20), RandomHorizontalFlip(), *ending],
        **dict.fromkeys(["mask", "boxes", "keypoints"], ending),
        "whole": PipelineSpec("image", ResizeRGBImageDecoder(12), ending),
        "geometry": PipelineSpec("image", GeometryDecoder(), ending),
    }
    on_cpu, on_gpu = (
        [[output.cpu() for output in batch] for batch in Loader(path, 3, seed=0, pipelines=pipelines, decode_on=place)]
        for place in ("cpu", "gpu")
    )
    assert [len(batch) for batch in on_gpu] == [9, 9]
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0, atol=0, equal_nan=True)
