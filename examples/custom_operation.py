"""A stage of your own, compiled and parallel: `python custom_operation.py data/train_500_0.5_90.ffcv`."""

import sys
from dataclasses import replace

from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import CenterCropRGBImageDecoder
from ffcv_pipeline.pipeline import AllocationQuery, Compiler, Operation
from ffcv_pipeline.transforms import ToTensor


class BrightestChannel(Operation):
    """From height x width x 3 to height x width x 1."""

    def declare_state_and_memory(self, previous_state):
        shape = (*previous_state.shape[:2], 1)
        return replace(previous_state, jit_mode=True, shape=shape), AllocationQuery(shape, previous_state.dtype)

    def generate_code(self):
        parallel_range = Compiler.get_iterator()

        def brightest(images, memory):
            for i in parallel_range(len(images)):
                for y in range(images.shape[1]):
                    for x in range(images.shape[2]):
                        memory[i, y, x, 0] = max(images[i, y, x, 0], images[i, y, x, 1], images[i, y, x, 2])
            return memory

        brightest.is_parallel = True
        return brightest


if __name__ == "__main__":
    stages = [CenterCropRGBImageDecoder((96, 96), ratio=1), BrightestChannel(), ToTensor()]
    images, labels = next(iter(Loader(sys.argv[1], batch_size=8, pipelines={"image": stages})))
    print(f"shape {tuple(images.shape)}, sum {images.sum()}")
