"""Datasets that are several files, or behind a URL with credentials."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from PIL import Image

from ffcv_pipeline import DatasetWriter
from ffcv_pipeline.fields import IntField, JSONField, RGBImageField
from ffcv_pipeline.reader import Reader
from tests.support.pictures import picture
from tests.training.helpers import CLASSES, assert_identical, cli


def test_a_glob_and_a_list_of_captioned_files_give_the_run_of_one_file(trainer, tmp_path):
    samples = [(*sample, "a caption") for sample in Reader(trainer.train_file)]
    parts = [tmp_path / "part-0.ffcv", tmp_path / "part-1.ffcv"]
    for path, part in zip(parts, (samples[:20], samples[20:]), strict=True):
        fields = {"image": RGBImageField(write_mode="raw"), "label": IntField(), "text": JSONField()}
        DatasetWriter(path, fields, num_workers=1, class_names=CLASSES).from_indexed_dataset(part)
    trainer.run(logging__run_name="whole")
    trainer.interrupt(6, data__train_dataset=tmp_path / "part-*.ffcv")
    assert "Resuming" in cli(*trainer.arguments(), "--data.train_dataset", *parts).out
    assert_identical(trainer.weights(), trainer.weights("whole"))
    assert cli("train", "--config-file", trainer.folder / "run" / "params.json").status == 0  # It has the list.
    assert json.loads(cli("eval", trainer.folder / "run", *parts, "--json").out)["samples"] == 50


def write_folder(folder, seed):
    """The same paths for every seed."""
    for number in range(12):
        (folder / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(seed + number, 80, 90)).save(folder / CLASSES[number % 2] / f"{number}.jpg")
    return folder


def test_a_new_run_is_refused_if_it_would_validate_on_its_training_images(trainer, tmp_path):
    def converted(folder, name, *options):
        assert cli("write", folder, tmp_path / name, "--workers=1", *options).status == 0
        return tmp_path / name

    pets = write_folder(tmp_path / "pets", 0)
    trainer.train_file = converted(pets, "train.ffcv")
    copy = shutil.copy(trainer.train_file, tmp_path / "copy.ffcv")
    for leaked in (copy, converted(pets, "small.ffcv", "--max-resolution=64", "--compress-probability=1")):
        message = trainer.refusal(data__val_dataset=leaked)
        assert f"100% of the images in {leaked}" in message and "--data.allow_overlap=1" in message
    trainer.interrupt(1, data__val_dataset=copy, data__allow_overlap=1)
    assert "Resuming" in trainer.run(data__val_dataset=copy).out
    assert f"100% of the images in {pets}" in trainer.refusal(data__val_dataset=pets, logging__run_name="none")
    for allowed in (trainer.train_file, converted(write_folder(tmp_path / "others", 100), "others.ffcv")):
        trainer.run(data__val_dataset=allowed, training__epochs=1, logging__run_name="none")
    trainer.train_file = converted(write_folder(tmp_path / "set/train", 0), "split.ffcv")
    trainer.run(data__val_dataset=write_folder(tmp_path / "set/val", 0), training__epochs=1, logging__run_name="none")


def test_a_flipped_bit_is_found_unless_verify_is_0(trainer, tmp_path):
    data = bytearray(trainer.train_file.read_bytes())
    for image, _ in Reader(trainer.train_file):
        data[data.index(image.tobytes()) + 99] ^= 1
    (tmp_path / "damaged.ffcv").write_bytes(data)
    trainer.train_file = tmp_path / "damaged.ffcv"
    assert "checksum" in trainer.refusal() and "checksum" in trainer.refusal(data__verify=1)
    assert "Finished" in trainer.run(data__verify=0).out


@pytest.fixture
def server(colours):
    """Serves ranges of the colours' files, but only to a request that is signed."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            file = colours / url.path.lstrip("/")
            if url.query != "signature=SECRET" or not file.is_file():
                return self.send_error(404 if url.query else 403)
            data = file.read_bytes()
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            first, last = (int(asked[1]), int(asked[2] or len(data))) if asked else (0, len(data))
            body = data[first : last + 1]
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.05,)).start()
        yield lambda name: f"http://SECRET:SECRET@127.0.0.1:{running.server_port}/{name}?signature=SECRET"
        running.shutdown()


def test_a_url_gives_the_same_run_and_its_credentials_go_nowhere(trainer, server, tmp_path):
    urls = {"data__train_dataset": server("train.ffcv"), "data__val_dataset": server("val.ffcv")}
    settings = urls | {"data__cache_dir": tmp_path / "cache", "data__cache_dir_bytes": 10**8}
    trainer.run(logging__run_name="local")
    results = [trainer.interrupt(6, **settings), trainer.run(**settings)]
    assert_identical(trainer.weights(), trainer.weights("local"))
    cached = sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert cached > 50 * 40 * 48 * 3
    results += [
        cli("eval", trainer.folder / "run", server("val.ffcv"), "--json"),
        cli(*trainer.arguments(**settings), "--dry-run"),
        trainer.attempt(**urls | {"data__val_dataset": server("absent.ffcv")}),
        trainer.attempt(**urls | {"data__val_dataset": server("train.ffcv")}),
        trainer.attempt(**urls, training__batch_size=99, logging__run_name="other"),
        trainer.attempt(training__epochs=server("train.ffcv")),
        cli("train", server("train.ffcv")),
    ]
    assert [result.status for result in results] == [143, 0, 0, 0, 1, 1, 1, 1, 1]
    assert all("127.0.0.1" in result.out + result.err for result in results[2:])
    assert not [result for result in results if "SECRET" in result.out + result.err]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
