import numpy as np
from PIL import Image

from tests.training.helpers import cli, write_colour_folder


def test_each_sample_stands_over_its_own_class_name(tmp_path):
    for name, colour in [("short", "red"), ("a_much_longer_name", "blue")]:
        (tmp_path / "train" / name).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (50, 40), colour).save(tmp_path / "train" / name / f"{number}.png")
    assert cli("write", tmp_path, tmp_path / "f.ffcv", "--split", "train").status == 0
    assert cli("preview", tmp_path / "f.ffcv", "-o", tmp_path / "grid.png").status == 0

    cells = (
        np.asarray(Image.open(tmp_path / "grid.png")).reshape(2, 180, 4, 164, 3).swapaxes(1, 2).reshape(8, 180, 164, 3)
    )
    is_blue = cells[:, 80, 80, 2] > 200
    has_long_caption = (cells[:, 160:, 100:] < 128).any(axis=(1, 2, 3))
    assert is_blue.sum() == 4 and (is_blue == has_long_caption).all()


def test_a_name_that_is_no_picture(image_file, tmp_path):
    done = cli("preview", image_file, "-o", tmp_path / "grid.txt")
    assert done.status == 1 and ".png" in done.err and "Traceback" not in done.err


def test_a_folder_looks_like_its_converted_file_on_each_side_of_a_validation_fraction(tmp_path):
    folder = write_colour_folder(tmp_path / "pets", 12, seed=0, classes=["cat", "dog"], suffix="png")
    assert cli("write", folder, tmp_path / "f.ffcv", "--no-shuffle", "--compress-probability=0").status == 0
    for split, cells in (("--split=val", (3, 2)), ("--split=train", (4, 2))):
        grids = []
        for dataset in (folder, tmp_path / "f.ffcv"):
            assert cli("preview", dataset, split, "--val-fraction=0.3", "-o", tmp_path / "grid.png").status == 0
            grids.append(np.asarray(Image.open(tmp_path / "grid.png")))
        assert grids[0].shape == (180 * cells[1], 164 * cells[0], 3) and np.array_equal(*grids)
