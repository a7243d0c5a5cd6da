"""The label table and the list of classes mean the same however they were saved."""

import pytest

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.layouts import VAL, WNIDS, put

SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without its mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Ctrl-Z": lambda text: text + "\x1a",
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "padded rows": lambda text: text.replace("\n", ",,\n") + ",,,\n",
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "no last newline": str.rstrip,
}
TABLE_SAVED_AS = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: f"Prédictions, 2012\n,\n{text}Total,6\n",
    "heading": lambda text: text.replace("ImageId,PredictionString", " image_id , PREDICTION STRING"),
    "columns": lambda text: "".join(",".join(["", *line.split(",")[::-1]]) + "\n" for line in text.splitlines()),
    "twice": lambda text: text + text,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("kaggle")
    layouts.kaggle(root)
    return root


def val_labels(root, table, **options):
    put(root / "LOC_val_solution.csv", table)
    return open_source(root, split="val", **options).labels.tolist()


def class_names(root, content):
    return open_source(root, split="train", classes=put(root / "classes.txt", content)).class_names


@pytest.mark.parametrize("form", SAVED_AS | TABLE_SAVED_AS)
def test_label_table(root, form):
    assert val_labels(root, (SAVED_AS | TABLE_SAVED_AS)[form](layouts.label_table())) == [label for label, _ in VAL]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "no heading"),
        (lambda text: text.replace("00000003", "00000033"), "no label for ILSVRC2012_val_00000003.JPEG"),
        (lambda text: f"{text}ILSVRC2012_val_00000001,{WNIDS[0]}", "line 8: .*00000001 is n01440764 here and n03"),
    ],
)
def test_unusable_label_table(root, change, message):
    with pytest.raises(DatasetError, match=f"LOC_val_solution.csv.*{message}"):
        val_labels(root, change(layouts.label_table()))


def test_accented_names_match_however_they_are_encoded_and_composed(tmp_path):
    put(tmp_path / "val/cafe\u0301.png", layouts.image_bytes(0, 0))
    assert val_labels(tmp_path, "ImageId,PredictionString\nCafé,cup".encode("cp1252"), encoding="cp1252") == [0]


@pytest.mark.parametrize("form", SAVED_AS)
def test_classes(root, form):
    assert class_names(root, SAVED_AS[form](f"{WNIDS[2]}\n{WNIDS[0]}\n")) == [WNIDS[0], WNIDS[2]]


def test_classes_with_comments_and_descriptions(root):
    assert class_names(root, f"# fish\nwnid\n{WNIDS[0]} tench, Tinca tinca\n{WNIDS[0]}/\n") == WNIDS[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "names no classes"),
        (f"{WNIDS[1]}\nn0144076", f"line 2: 'n0144076' .*Did you mean '{WNIDS[0]}'"),
        (f"{WNIDS[0]}, {WNIDS[1]}", "line 1: .*one name a line"),
    ],
)
def test_unusable_classes(root, content, message):
    with pytest.raises(ConfigError, match=message):
        class_names(root, content)


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "Señor"), ("cp932", "白い猫")])
def test_text_that_is_not_utf_8_needs_its_encoding_named(tmp_path, encoding, text):
    put(tmp_path / "a.png", layouts.image_bytes(0, 0))
    table = put(tmp_path / "a.csv", f"path,label\r\n\r\na.png,{text}\r\n".encode(encoding))
    with pytest.raises(DatasetError, match=r"a\.csv, line 3: the byte 0x.. is not valid UTF-8.*--encoding"):
        open_source(table)
    assert open_source(table, encoding=encoding).class_names == [text]
    with pytest.raises(ConfigError, match="--encoding is 'ansi'"):
        open_source(table, encoding="ansi")
