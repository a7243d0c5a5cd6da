"""The photos, and the files that each library makes of them. Files are kept for later runs."""

import hashlib
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2

PHOTOS = 4000
WORKERS = 2

# Both print the seconds from after their imports until the file is on disk.
_OUR_WRITER = f"""
import sys, time
from pathlib import Path
import ffcv_pipeline.convert.conversion, ffcv_pipeline.sources.samples
from ffcv_pipeline.cli.write import command

root, split, output, share = sys.argv[1:]
started = time.perf_counter()
command(Path(root), Path(output), split, 500, float(share), 90, workers={WORKERS})
print(time.perf_counter() - started)
"""
_FFCV_WRITER = f"""
import os, sys
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder
import time

root, split, output, share = sys.argv[1:]
started = time.perf_counter()
image = RGBImageField("proportion", 500, compress_probability=float(share), jpeg_quality=90)
fields = dict(image=image, label=IntField())
dataset = ImageFolder(os.path.join(root, split))
DatasetWriter(output, fields, num_workers={WORKERS}).from_indexed_dataset(dataset, chunksize=100)
os.fsync(os.open(output, os.O_RDONLY))
print(time.perf_counter() - started)
"""


def ffcv_writer(root, split, path, share):
    return [sys.executable, "-c", _FFCV_WRITER, *map(str, (root, split, path, share))]


def lossless_writer(root, path):
    options = ["--split", "train", "--lossless", "--workers", str(WORKERS)]
    return [sys.executable, "-m", "ffcv_pipeline", "write", str(root), str(path), *options]


class Data:
    """`root` has `train` and `val` as class folders, of at most PHOTOS images each."""

    def __init__(self, source, work, is_quick=False):
        self.is_generated, self.is_quick = not source, is_quick
        self.work = work.resolve() / hashlib.sha256(os.path.abspath(source or "generated").encode()).hexdigest()[:8]
        self.root = self.work / "photos"
        if self.is_generated:
            print("IMAGENET_DIR is not set, so these are generated pictures, which decode faster than photos.\n")
        self._once(self.root, lambda folder: self._link(Path(source), folder) if source else self._generate(folder))

    def file(self, library, share, split="train"):
        """As `write_dataset.sh 500 SHARE 90` or FFCV's equivalent writes it."""
        return self._once(
            self.work / f"{library}_{split}_{share}.ffcv", lambda path: self.write(library, share, path, split)
        )

    def write(self, library, share, path, split="train"):
        """Returns the seconds that it took."""
        ours = [sys.executable, "-c", _OUR_WRITER, *map(str, (self.root, split, path, share))]
        command = ffcv_writer(self.root, split, path, share) if library == "ffcv" else ours
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return float(done.stdout.split()[-1])

    def lossless_file(self):
        def write(path):
            subprocess.run(lossless_writer(self.root, path), check=True, stdout=subprocess.DEVNULL)

        return self._once(self.work / "lossless_train.ffcv", write)

    def repeated(self, count):
        """A root whose `train` has links to `count` of the training photos, which repeat if there are fewer."""

        def link(root):
            photos = sorted(self.root.glob("train/*/*"))
            for number in range(count):
                photo = photos[number * len(photos) // count]
                (root / "train" / photo.parent.name).mkdir(parents=True, exist_ok=True)
                (root / "train" / photo.parent.name / f"{number}.jpg").symlink_to(photo.resolve())

        return self._once(self.work / f"repeated_{count}", link)

    def tar(self, count):
        """The same as one archive."""

        def archive(path):
            with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
                for photo in sorted(self.repeated(count).glob("train/*/*")):
                    tar.add(photo, photo.name)

        return self._once(self.work / f"repeated_{count}.tar", archive)

    def jpeg_folder(self, split="train"):
        """The same photos at 500 px and quality 90, for the libraries that read files."""

        def convert(folder):
            for photo in sorted((self.root / split).glob("*/*")):
                image = cv2.imread(str(photo), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
                if (ratio := 500 / max(image.shape[:2])) < 1:
                    size = int(image.shape[1] * ratio), int(image.shape[0] * ratio)
                    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
                (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(
                    str(folder / photo.parent.name / f"{photo.stem}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 90]
                )

        return self._once(self.work / f"{split}_jpegs", convert)

    @staticmethod
    def _once(path, make):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(unfinished := path.with_name(f"unfinished_{os.getpid()}_{path.name}"))
            unfinished.rename(path)
        return path

    @staticmethod
    def _link(source, folder):
        for split in ("train", "val"):
            photos = sorted((source / split).glob("*/*.[Jj][Pp]*[Gg]"))
            if not photos:
                sys.exit(f"{source / split} should hold one folder of JPEGs for each class.")
            for photo in photos[:: max(len(photos) // PHOTOS, 1)][:PHOTOS]:
                (folder / split / photo.parent.name).mkdir(parents=True, exist_ok=True)
                (folder / split / photo.parent.name / photo.name).symlink_to(photo.resolve())

    @staticmethod
    def _generate(folder):
        from tests.support.pictures import picture

        for split, count in (("train", PHOTOS), ("val", 250)):
            for number in range(count):
                (folder / split / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(folder / split / f"class{number % 10}" / f"{number}.jpg"), picture(number, 375, 500))
