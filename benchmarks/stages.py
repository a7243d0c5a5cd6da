"""FFCV's own transforms, and a user's operation, on raw images that need no decoding."""

from dataclasses import replace

import numpy as np

from benchmarks.contenders import Library
from benchmarks.rounds import COMPARISON, alternate, compare, header, steady_rate
from ffcv_pipeline.pipeline import SampleStage
from tests.support.pictures import picture, write_images

SIDE, COUNT = 160, 2048
STAGES = {
    "RandomHorizontalFlip": (),
    "RandomTranslate": (8,),
    "Cutout": (32,),
    "RandomResizedCrop": ((0.3, 1.0), (0.75, 4 / 3), 128),
    "RandomBrightness": (0.4,),
    "RandomContrast": (0.4,),
    "RandomSaturation": (0.4,),
    "ImageMixup": (0.5, False),
    "Poison": (np.zeros((SIDE, SIDE, 3), np.uint8), np.full((SIDE, SIDE), 0.5), np.arange(0, COUNT, 10)),
    "NormalizeImage": (np.full(3, 120.0), np.full(3, 60.0), np.float32),
}


class UsersFlip(SampleStage):
    """As docs/extending.md writes it."""

    def draw(self, draws):
        return draws.chance(0.5)

    @staticmethod
    def apply(source, target, is_flipped):
        height, width, channels = source.shape
        for y in range(height):
            for x in range(width):
                for channel in range(channels):
                    target[y, x, channel] = source[y, width - 1 - x if is_flipped else x, channel]


def users_operation(library, is_parallel):
    class Posterise(library.Operation):
        def declare_state_and_memory(self, state):
            return replace(state, jit_mode=True), library.AllocationQuery(state.shape, state.dtype)

        def generate_code(self):
            parallel_range = library.Compiler.get_iterator()

            def posterise(images, memory):
                for i in parallel_range(len(images)):
                    for y in range(images.shape[1]):
                        for x in range(images.shape[2]):
                            for channel in range(3):
                                memory[i, y, x, channel] = images[i, y, x, channel] & 0xE0
                return memory

            posterise.is_parallel = is_parallel
            return posterise

    return Posterise()


def run(data, rounds):
    libraries = {"ours": Library("ffcv_pipeline"), "FFCV": Library("ffcv")}

    def race(work, path, make, **arguments):
        loaders = {
            name: library.loader(path, [library.SimpleRGBImageDecoder(), *make(library)], **arguments)
            for name, library in libraries.items()
        }
        compare(work, alternate({name: steady_rate(loader) for name, loader in loaders.items()}, rounds), "FFCV")

    header(*COMPARISON)
    path = write_images(data.work / "raw.ffcv", [picture(n, SIDE, SIDE) for n in range(64)] * (COUNT // 64))
    repeated = np.tile(np.arange(COUNT), 8)
    for name, arguments in STAGES.items():
        race(name, path, lambda library, n=name, a=arguments: [getattr(library, n)(*a)], indices=repeated)
    race("a user's operation", path, lambda library: [users_operation(library, False)], indices=repeated)
    race("a user's parallel operation", path, lambda library: [users_operation(library, True)], indices=repeated)

    ours, photos = libraries["ours"], data.file("ours", 1)
    for work, file, decoder, ids in (
        ("flip as a SampleStage", path, ours.SimpleRGBImageDecoder(), repeated),
        ("the same, after cropping JPEGs", photos, ours.RandomResizedCropRGBImageDecoder((SIDE, SIDE)), None),
    ):
        flips = {"ours": UsersFlip(), "the built-in flip": ours.RandomHorizontalFlip()}
        rates = {name: steady_rate(ours.loader(file, [decoder, flip], indices=ids)) for name, flip in flips.items()}
        compare(work, alternate(rates, rounds), "the built-in flip")

    def cifar(library):
        return [library.RandomHorizontalFlip(), library.RandomTranslate(2), library.Cutout(8)]

    path = write_images(data.work / "small.ffcv", [picture(n, 32, 32) for n in range(100)] * 500)
    race("32 px: flip, translate, cutout, batch 512", path, cifar, batch_size=512)
