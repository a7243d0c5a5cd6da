"""One tiny dataset in every layout. An image's colour tells its class and its number, so a label can be checked."""

import io
import json
import random
import tarfile

import numpy as np
from PIL import Image

from ffcv_pipeline.convert.conversion import Conversion, Settings
from ffcv_pipeline.reader import Reader
from ffcv_pipeline.sources.samples import open_source

WNIDS = ["n01440764", "n02085782", "n02105855", "n03000134"]
DEVKIT_IDS = [3, 1, 4, 2]  # of WNIDS
TRAIN = [(label, number) for label in range(4) for number in range(5)]
VAL = [(3, 0), (0, 1), (2, 2), (3, 3), (0, 4), (2, 5)]  # Class 1 is missing.


def image_bytes(label, number):
    buffer = io.BytesIO()
    Image.new("RGB", (12, 9), (label, number, 200)).save(buffer, "PNG")
    return buffer.getvalue()


def train_name(label, number):
    return f"{WNIDS[label]}_{number}.JPEG"


def val_name(number):
    return f"ILSVRC2012_val_{number + 1:08}.JPEG"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def shuffled(items):
    return random.Random(1).sample(list(items), len(items))


def train_folders(folder):
    for label, number in TRAIN:
        put(folder / WNIDS[label] / train_name(label, number), image_bytes(label, number))


def flat_val(folder):
    for label, number in VAL:
        put(folder / val_name(number), image_bytes(label, number))


def devkit_files():
    import scipy.io

    rows = sorted([*zip(DEVKIT_IDS, WNIDS, [0] * 4, strict=True), (5, "n00001740", 4)])
    synsets = np.array(rows, [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]).reshape(-1, 1)
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": synsets})
    truth = "".join(f"{DEVKIT_IDS[label]}\n" for label, _ in VAL).encode()
    folder = "ILSVRC2012_devkit_t12/data"
    return [(f"{folder}/meta.mat", meta.getvalue()), (f"{folder}/ILSVRC2012_validation_ground_truth.txt", truth)]


def label_table():
    rows = [f"{val_name(number)[:-5]},{WNIDS[label]} 1 2 3 4 {WNIDS[label]} 5 6 7 8 \n" for label, number in VAL]
    return "ImageId,PredictionString\n" + "".join(shuffled(rows))


def class_tars():
    return [
        (
            f"{wnid}.tar",
            tar_bytes([(train_name(*key), image_bytes(*key)) for key in shuffled(TRAIN) if key[0] == label]),
        )
        for label, wnid in shuffled(list(enumerate(WNIDS)))
    ]


def write_parquet(path, rows, row_group_size=3, names=None):
    """`rows` holds (bytes, path, label)."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    images = [{"bytes": content, "path": name} for content, name, _ in rows]
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    metadata = names and {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    table = pa.table({"image": pa.array(images, kind), "label": [label for _, _, label in rows]}, metadata=metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=row_group_size)


def class_folders(root):
    train_folders(root / "train")
    for label, number in VAL:
        put(root / "val" / WNIDS[label] / val_name(number), image_bytes(label, number))


def other_folder_names(root):
    class_folders(root)
    (root / "train").rename(root / "TRAIN")
    (root / "val").rename(root / "Validation")


def official(root):
    put(root / "ILSVRC2012_img_train.tar", tar_bytes(class_tars()))
    put(root / "ILSVRC2012_img_train_t3.tar", b"the dogs of task 3")
    put(root / "ILSVRC2012_img_val.tar", tar_bytes([(val_name(key[1]), image_bytes(*key)) for key in shuffled(VAL)]))
    put(root / "ILSVRC2012_devkit_t12.tar.gz", tar_bytes(devkit_files(), "w:gz"))


def half_unpacked(root):
    for name, content in class_tars():
        put(root / "train" / name, content)
    flat_val(root / "valid")
    put(root / "ILSVRC2012_devkit_t12.tar.gz", tar_bytes(devkit_files(), "w:gz"))


def unpacked_devkit(root):
    train_folders(root / "train")
    flat_val(root / "val")
    for name, content in devkit_files():
        put(root / name, content)


def kaggle(root):
    train_folders(root / "ILSVRC/Data/CLS-LOC/train")
    flat_val(root / "ILSVRC/Data/CLS-LOC/val")
    put(root / "ILSVRC/Data/CLS-LOC/test/a.JPEG", image_bytes(9, 9))
    put(root / "ILSVRC/Annotations/CLS-LOC/val/a.xml", "")
    put(root / "LOC_val_solution.csv", label_table())


def parquet(root, folder="data"):
    rows = [(image_bytes(*key), train_name(*key), key[0]) for key in TRAIN]
    write_parquet(root / folder / "train-00000-of-00002.parquet", rows[:8])
    write_parquet(root / folder / "train-00001-of-00002.parquet", rows[8:])
    write_parquet(root / folder / "validation-00000-of-00001.parquet", [(image_bytes(*k), None, k[0]) for k in VAL])
    write_parquet(root / folder / "test-00000-of-00001.parquet", [(image_bytes(9, 9), None, -1)])


def bare_parquet(root):
    parquet(root, ".")


def webdataset(root):
    def shard(name, keys, key_name):
        members = []
        for label, number in keys:
            stem = key_name(label, number).removesuffix(".JPEG")
            members += shuffled([(f"{stem}.jpg", image_bytes(label, number)), (f"{stem}.cls", b"%d\n" % label)])
            members += [(f"{stem}.json", b"{}"), (f"._{stem}.jpg", b"junk")]
        put(root / name, tar_bytes(members))

    shard("retrieval-train-0.tar", TRAIN[:8], train_name)
    shard("retrieval-train-1.tar", TRAIN[8:], train_name)
    shard("retrieval-val-0.tar", VAL, lambda _, number: val_name(number))


def named_images(split):
    """As Hugging Face's older ImageNet names them."""
    keys, name = (TRAIN, train_name) if split == "train" else (VAL, lambda _, number: val_name(number))
    return [(name(*key).replace(".", f"_{WNIDS[key[0]]}."), image_bytes(*key)) for key in keys]


def named_parts():
    parts = {f"train_images_{number}": named_images("train")[number::5] for number in range(5)}
    return parts | {"val_images": named_images("val"), "test_images": [("ILSVRC2012_test_1.JPEG", image_bytes(9, 9))]}


def named_archives(root):
    for part, members in named_parts().items():
        put(root / f"data/{part}.tar.gz", tar_bytes(members, "w:gz"))


def named_partly_decompressed(root):
    named_archives(root)
    for part in ("train_images_1", "train_images_2", "val_images"):
        put(root / f"data/{part}.tar", tar_bytes(named_parts()[part]))
    (root / "data/train_images_1.tar.gz").unlink()


def unpack_named(folder_of):
    for part, members in named_parts().items():
        for name, content in members:
            put(folder_of(part) / name, content)


def named_unpacked_apart(root):
    unpack_named(lambda part: root / "data" / part)


def named_unpacked_by_split(root):
    unpack_named(lambda part: root / part.split("_")[0])


def named_unpacked_together(root):
    unpack_named(lambda _: root / "data")


def doubled_folders(root):
    train_folders(root / "train/train")
    flat_val(root / "val/val")
    put(root / "LOC_val_solution.csv", label_table())


LAYOUTS = [
    class_folders,
    other_folder_names,
    official,
    half_unpacked,
    unpacked_devkit,
    kaggle,
    parquet,
    bare_parquet,
    webdataset,
    named_archives,
    named_partly_decompressed,
    named_unpacked_apart,
    named_unpacked_by_split,
    named_unpacked_together,
    doubled_folders,
]


def convert(source, output, split=None, *, classes=None, limit=None, workers=2, source_options=None, **changes):
    """What the command does, without starting an interpreter for it. Images are stored raw at their own size."""
    samples = open_source(source, workers, split=split, classes=classes, limit=limit, **source_options or {})
    defaults = {"max_resolution": 9999, "compress_probability": 0, "jpeg_quality": 90, "seed": 0, "skip_bad": False}
    settings = Settings(shuffled=samples.split == "train", **defaults | changes)
    Conversion(samples, settings, output).run(workers, print)
    return Reader(output)


def contents(reader):
    """(class by colour, number by colour, stored label) of each sample."""
    return [(*image[0, 0, :2].tolist(), label) for image, label in reader]
