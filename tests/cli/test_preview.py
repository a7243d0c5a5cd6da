import subprocess
import sys

import numpy as np
from PIL import Image


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "ffcv_pipeline", *map(str, arguments)], capture_output=True, text=True)


def test_each_sample_stands_over_its_own_class_name(tmp_path):
    for name, colour in [("short", "red"), ("a_much_longer_name", "blue")]:
        (tmp_path / "train" / name).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (50, 40), colour).save(tmp_path / "train" / name / f"{number}.png")
    assert command("write", tmp_path, tmp_path / "f.ffcv", "--split", "train").returncode == 0
    assert command("preview", tmp_path / "f.ffcv", "-o", tmp_path / "grid.png").returncode == 0

    cells = (
        np.asarray(Image.open(tmp_path / "grid.png")).reshape(2, 180, 4, 164, 3).swapaxes(1, 2).reshape(8, 180, 164, 3)
    )
    is_blue = cells[:, 80, 80, 2] > 200
    has_long_caption = (cells[:, 160:, 100:] < 128).any(axis=(1, 2, 3))
    assert is_blue.sum() == 4 and (is_blue == has_long_caption).all()


def test_a_name_that_is_no_picture(image_file, tmp_path):
    done = command("preview", image_file, "-o", tmp_path / "grid.txt")
    assert done.returncode == 1 and ".png" in done.stderr and "Traceback" not in done.stderr
