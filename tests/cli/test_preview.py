import numpy as np
from PIL import Image

from tests.training.helpers import cli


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
