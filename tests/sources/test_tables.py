"""Tables, captions, any Parquet set, WebDataset shards with text, and images without labels."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ffcv_pipeline.errors import ConfigError, DatasetError
from ffcv_pipeline.sources.samples import open_source
from tests.sources import layouts
from tests.sources.command import rows, write
from tests.sources.layouts import image_bytes, put, tar_bytes
from tests.sources.test_text_files import SAVED_AS

PETS = [("b.png", "dog", "A dog; wet"), ("in/é.png", "cat", 'A "cat", dry\nand warm'), ("c.png", "dog", "犬")]
EXPECTED = [(0, 7, 1, PETS[0][2]), (1, 7, 0, PETS[1][2]), (2, 7, 1, PETS[2][2])]


def as_csv(table, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(table)
    return text.getvalue()


def as_lines(titles, table):
    return "".join(json.dumps(dict(zip(titles, row, strict=True))) + "\n" for row in table)


@pytest.fixture
def root(tmp_path):
    for number, (name, _, _) in enumerate(PETS):
        put(tmp_path / "pets" / name, image_bytes(number, 7))
    return tmp_path / "pets"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


@pytest.mark.parametrize(
    ("name", "content", "as_folder"),
    [
        ("pets.csv", as_csv([("path", "label", "caption"), *PETS]), False),
        ("pets.tsv", as_csv([("Image Path", "Class", "Text"), *PETS], "\t"), False),
        ("metadata.csv", as_csv([("file_name", "label", "text"), *PETS], ";").encode("utf-8-sig"), True),
        ("metadata.jsonl", as_lines(("file_name", "label", "text"), PETS), True),
        ("train.csv", as_csv([("photo", "label", "text"), *PETS]), True),
    ],
)
def test_a_table_gives_image_label_and_text(root, out, name, content, as_folder):
    table = put(root / name, content)
    reader = write(root if as_folder else table, out)
    assert (reader.field_names, reader.class_names) == (["image", "label", "text"], ["cat", "dog"])
    assert rows(reader) == EXPECTED


TABLE_SAVED_AS = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title and total": lambda text: f"Image\nExported in May,\n\n{text}Total,3\n",
    "spaces": lambda text: text.replace(",", " , "),
    "backslashes": lambda text: text.replace("/", "\\"),
    "decomposed": lambda text: text.replace("é", "e\u0301"),
    "floats": lambda text: text.replace(",1\n", ",1.0\n"),
    "row numbers": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
}


@pytest.mark.parametrize("form", SAVED_AS | TABLE_SAVED_AS)
def test_however_it_was_saved(root, form):
    table = put(root / "a.csv", (SAVED_AS | TABLE_SAVED_AS)[form]("path,label\nb.png,1\nin/é.png,10\nc.png,2\n"))
    samples = open_source(table)
    assert (list(samples.images.names), samples.labels.tolist()) == ([name for name, _, _ in PETS], [1, 10, 2])


def test_columns_are_chosen_and_the_rest_is_mentioned(root, out, capsys):
    table = put(root / "a.csv", as_csv([("x", "y", "z", "label"), *((*row, 5) for row in PETS)]))
    assert rows(write(table, out, image_column="x", label_column="Y", text_column="z")) == EXPECTED
    assert "Passed over the columns: label." in capsys.readouterr().out
    reader = write(table, out, no_labels=True, text_column="z")
    assert (reader.field_names, reader.class_names) == (["image", "text"], None)
    with pytest.raises(ConfigError, match=r"no column 'kind'.*Its columns are 'x', 'y', 'z', 'label'"):
        write(table, out, label_column="kind")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "path,kind\nb.png,dog", "no column named label or text. Its columns are 'path', 'kind'"),
        ("a.csv", "b.png,dog\nc.png,cat", "no heading"),
        ("a.csv", "", "no rows"),
        ("a.csv", "path,label\n", "no rows"),
        ("a.csv", "path,label\n,dog", "holds no paths"),
        ("a.csv", "path;label\nb.png;1\nc.png;1\xa0200", "Line 3 .* label 1 200"),
        ("a.csv", "path,label\nb.png,dog\n\nc.png,", "Line 4 .* has no label"),
        ("a.csv", "path,label\nb.png,0.5", "Line 2 .* label 0.5"),
        ("a.csv", "path,label,label\nb.png,a,b", "more than one column"),
        ("a.csv", "path,text\nb.png,a dog, wet", "line 2: the row has more cells"),
        ("a.csv", 'path,text\nb.png,"a dog\nc.png,a cat', "line 2: the quotation marks"),
        ("a.csv", "path,label\nx.png,dog", "such as 'x.png', are not in .*--images"),
        ("a.csv", "path,label\nb.png,dog\nx.png,dog", "x.png: it cannot be read"),
        ("a.tsv", 'path\ttext\nb.png\t"To be\nc.png\t24"', "line 2: the quotation marks.*up to line 3"),
        ("a.csv", 'id,text\nb,"To be\nc,24"', "line 2: the quotation marks"),
        ("a.csv", "path,label\nb.png,cat\nc.png,cat\nb.png,dog", "Lines 2 and 4 .* b.png two labels"),
        ("a.csv", "path,class,xmin\nb.png,cat,1\nb.png,cat,9", "Lines 2 and 3 .* two boxes"),
        ("a.csv", "path,label\nb.png,cat\nc.png,cat|dog", "Line 3 .* several labels.*--classes"),
        ("a.csv", "path,label\nb.png,cat;dog\nc.png,cow;dog", "Line 2 .* several labels"),
        ("a.csv", "path,label\nb.png,cat\nin/é.png,dog\nc.png,cat dog", "Line 4 .* several labels"),
        ("a.csv", "path,label\nb.png,7\nc.png,16 0", "Line 3 .* several labels"),
        ("a.csv", "path,label\nb.png,\"['a', 'b']\"", r"Line 2 .* label \['a', 'b'\]"),
        ("a.csv", "path,label\nb.png,[1 2]", r"Line 2 .* label \[1, 2\]"),
        ("a.csv", "path,label\nb.png,1\nc.png,#DIV/0!\nin/é.png,2", "Line 3 .* most labels are numbers"),
        ("a.csv", "path,label\nb.png,<NA>", "Line 2 .* has no label"),
        ("a.jsonl", '{"path": "b.png", "label": [1, 2]}', r"label \[1, 2\]"),
        ("a.jsonl", '\n{"path": "b.png",', "line 2 is not JSON"),
    ],
)
def test_tables_that_cannot_be_used(root, out, name, content, message):
    with pytest.raises(DatasetError, match=message):
        write(put(root / name, content), out)


def test_labels_that_are_nearly_the_same_get_a_warning(root, out, capsys):
    table = put(root / "a.csv", "path,label\nb.png,wet dog\nb.png,wet\xa0dog\nin/é.png,Wet dog.\nc.png,cat")
    assert write(table, out).class_names == ["Wet dog.", "cat", "wet dog"]
    assert "differ only in case or punctuation: Wet dog., wet dog." in capsys.readouterr().out


def test_other_splits_are_numbered_by_the_training_classes(root, out):
    put(root / "train.csv", "path,label\nb.png,1\nc.png,2\nc.png,many\nc.png,none")
    put(root / "val.csv", "path,label\nc.png,many")
    put(root / "test.csv", "path,label\nb.png,2")
    assert rows(write(root, out, split="val")) == [(2, 7, 2)]
    for reader in (write(root, out, split="test"), write(root / "test.csv", out)):
        assert (rows(reader), reader.class_names) == ([(0, 7, 1)], ["1", "2", "many", "none"])
    with pytest.raises(DatasetError, match="no dev split"):
        write(root, out, split="dev")


def test_a_column_of_splits(root, out):
    table = put(root / "all.csv", "path,label,split\nb.png,cat,train\nc.png,dog,Train\nc.png,dog,valid\nb.png,,test")
    assert rows(write(table, out, split="val")) == [(2, 7, 1)]
    assert rows(write(table, out, split="test", no_labels=True)) == [(0, 7)]
    with pytest.raises(ConfigError, match="holds the splits train, val, test"):
        write(table, out)


def test_a_metadata_file_in_each_split(tmp_path, out, capsys):
    for split, labels in (("train", "ab"), ("validation", "b"), ("test", "b")):
        for label in labels + "x":
            put(tmp_path / split / f"{label}.png", image_bytes(ord(label), 0))
        put(tmp_path / split / "metadata.csv", "file_name,label\n" + "".join(f"{c}.png,{c}\n" for c in labels))
    for source, split in ((tmp_path, "val"), (tmp_path, "test"), (tmp_path / "validation/metadata.csv", None)):
        assert rows(write(source, out, split=split)) == [(ord("b"), 0, 1)]
    assert "images that metadata.csv does not name: x.png" in capsys.readouterr().out


def test_class_folders_keep_their_labels_unless_their_table_contradicts_them(tmp_path, out, capsys):
    for number, name in enumerate(["a/1.png", "a/2.png", "b/1.png"]):
        put(tmp_path / "in" / name, image_bytes(number, 0))
    put(tmp_path / "in/metadata.csv", "file_name,text\na/1.png,hello")
    assert rows(write(tmp_path / "in", out)) == [(0, 0, 0), (1, 0, 0), (2, 0, 1)]
    assert "metadata.csv, which --format table reads" in capsys.readouterr().out
    assert rows(write(tmp_path / "in", out, text_column="text")) == [(0, 0, "hello")]
    put(tmp_path / "in/metadata.csv", "file_name,label\na/1.png,y\na/2.png,x\nb/1.png,x")
    assert rows(write(tmp_path / "in", out)) == [(0, 0, 1), (1, 0, 0), (2, 0, 0)]


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_tables_beside_imagenet_change_nothing(tmp_path, layout):
    def listed():
        sampless = [open_source(tmp_path, split=split) for split in ("train", "val")]
        return [(list(samples.images.names), samples.labels.tolist()) for samples in sampless]

    layout(tmp_path)
    expected = listed()
    for name in ("train.csv", "val_labels.csv", "metadata.csv", "train_log.jsonl"):
        put(tmp_path / name, "path,label\na.png,0")
    assert listed() == expected


def test_a_changed_caption_is_written_again(root, out):
    for caption in ("one", "two"):
        assert write(put(root / "a.csv", f"path,text\nb.png,{caption}"), out, if_needed=True)[0][1] == caption


@pytest.mark.parametrize("form", ["bytes", "struct", "path"])
def test_any_parquet_set(root, out, form):
    paths, labels, texts = map(list, zip(*PETS, strict=True))
    data = [(root / path).read_bytes() for path in paths]
    images = {"bytes": data, "struct": [{"bytes": one, "path": None} for one in data], "path": paths}[form]
    table = pa.table({"jpg": images, "breed": pa.array(labels).dictionary_encode(), "caption": texts})
    pq.write_table(table, root / "dev-0.parquet", row_group_size=2)
    options = {"image_column": "jpg"} if form == "path" else {}
    assert rows(write(root, out, split="dev", label_column="breed", **options)) == EXPECTED
    with pytest.raises(ConfigError, match="Its columns are 'jpg', 'breed', 'caption'"):
        write(root / "dev-0.parquet", out, text_column="alt", **options)


def test_a_test_split_without_labels(tmp_path, out):
    layouts.parquet(tmp_path)
    with pytest.raises(DatasetError, match=r"label -1.*--no-labels"):
        write(tmp_path, out, split="test")
    assert rows(write(tmp_path, out, split="test", no_labels=True)) == [(9, 9)]


def test_webdataset_shards_of_image_and_text_as_img2dataset_leaves_them(tmp_path, out):
    for number, (_, label, text) in enumerate(PETS):
        members = [
            ("k.jpg", image_bytes(number, 7)),
            ("k.txt", text.encode()),
            ("k.json", b'{"kind": "%s"}' % label.encode()),
        ]
        put(tmp_path / f"in/0000{number}.tar", tar_bytes(members))
        pq.write_table(pa.table({"url": ["u"], "caption": [text]}), tmp_path / f"in/0000{number}.parquet")
    assert rows(write(tmp_path / "in", out)) == [(number, 7, text) for number, _, _, text in EXPECTED]
    assert rows(write(tmp_path / "in", out, label_column="json.kind", text_column="txt")) == EXPECTED
    with pytest.raises(ConfigError, match="Its columns are 'jpg', 'json', 'txt'"):
        write(tmp_path / "in", out, text_column="caption")


def test_sets_for_classification_get_their_captions_only_on_request(tmp_path, out):
    image = image_bytes(1, 2)
    shard = put(tmp_path / "a.tar", tar_bytes([("k.jpg", image), ("k.cls", b"0"), ("k.txt", b"hi\n")]))
    pq.write_table(pa.table({"image": [image], "label": [0], "txt": ["hi"]}), tmp_path / "a.parquet")
    for source in (shard, tmp_path / "a.parquet"):
        assert rows(write(source, out)) == [(1, 2, 0)]
        assert rows(write(source, out, text_column="txt")) == [(1, 2, 0, "hi")]


def test_folders_without_labels(root, out, tmp_path):
    assert rows(write(root, out, no_labels=True)) == [(0, 7), (2, 7), (1, 7)]
    for number, split in enumerate(["train", "unlabeled"]):
        put(tmp_path / "stl" / split / "a.png", image_bytes(number, 0))
    assert rows(write(tmp_path / "stl", out, no_labels=True, split="train")) == [(0, 0)]
    assert rows(write(tmp_path / "stl", out, no_labels=True, split="unlabeled")) == [(1, 0)]


@pytest.mark.parametrize("options", [{"text_column": "a"}, {"annotations": "boxes"}, {"ignore_index": 0}])
def test_an_option_that_would_have_no_effect_is_refused(tmp_path, out, options):
    layouts.train_folders(tmp_path / "in")
    with pytest.raises(ConfigError, match="does not apply to the class folders"):
        write(tmp_path / "in", out, **options)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", "file_name\ttext\nb.png\tcat\nc.png\tforest, path, trees", [("cat",), ("forest, path, trees",)]),
        ("a.csv", ",file_name,label\n0,b.png,road\n1,c.png,path", [(1,), (0,)]),
        ("a.csv", "id,label\nb,image\nc,path", [(0,), (1,)]),
        ("a.csv", "path,label\nb.png,tensor(1)\nc.png,2.000000", [(1,), (2,)]),
        ("a.csv", "path,label\nb.png,['dog']\nc.png,cat", [(1,), (0,)]),
        ("a.csv", "path,text\nb.png,['a dog' \"it's wet\"]\nc.png,nan", [("a dog",), ("",)]),
        ("a.csv", "path,text\nb.png,[1]\nc.png,[sic]", [("[1]",), ("[sic]",)]),
        ("a.csv", 'text,path\n"one, two\nthree",b.png\nx,c.png', [("one, two\nthree",), ("x",)]),
        ("a.csv", "image,label\n\"{'bytes': None, 'path': 'b.png'}\",1\nc.png,0", [(1,), (0,)]),
        ("a.jsonl", '{"path": "b.png", "text": NaN}\n{"path": "c.png", "text": "x"}', [("",), ("x",)]),
        ("a.csv", "path,text,status\nb.png,a,success\nx.png,b,failed_to_download\nc.png,c,success", [("a",), ("c",)]),
        ("a.csv", "path,label\nb.png,10000000000000000000\nc.png,9999999.0", [(1,), (0,)]),
    ],
)
def test_rows_are_read_rightly(root, out, name, content, expected):
    assert rows(write(put(root / name, content), out)) == [(0, 7, *expected[0]), (2, 7, *expected[1])]


def test_huge_ids_are_classes_that_other_splits_share(root):
    put(root / "train.csv", "path,label\nb.png,1234568\nc.png,999999")
    put(root / "val.csv", "path,label\nb.png,1234568")
    val = open_source(root, split="val")
    assert (val.class_names, val.labels.tolist()) == (["999999", "1234568"], [1])


def test_a_list_of_classes_says_that_a_label_is_one_name(root):
    table = put(root / "a.csv", "path,label\nb.png,ski\nin/é.png,mask\nc.png,ski mask")
    assert open_source(table, classes=["mask", "ski", "ski mask"]).labels.tolist() == [1, 0, 2]


def test_ids_without_an_extension(tmp_path):
    for name in ("00a.png", "1.2.JPG", "007.png", "12.png"):
        put(tmp_path / "train_images" / name, image_bytes(0, 0))
    put(tmp_path / "train.csv", "id_code,label\n1.2,0\n7,1\n12.0,1\n00a,0")
    assert list(open_source(tmp_path).images.names) == ["1.2.JPG", "007.png", "12.png", "00a.png"]
    put(tmp_path / "train_images/00a.jpg", image_bytes(0, 0))
    with pytest.raises(DatasetError, match=r"00a may mean any of 00a\.jpg, 00a\.png"):
        open_source(tmp_path)
