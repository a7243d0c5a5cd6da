"""Masks in colour, with palettes, in black and white, and in the layouts of Cityscapes and CamVid."""

import io

import numpy as np
import pytest
from PIL import Image

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.reader import Reader
from tests.sources.annotated import BLOBS, HEIGHT, WIDTH, ids, png, upright
from tests.sources.command import write
from tests.sources.layouts import put
from tests.writer.helpers import picture

COLOURS = np.array([[0, 0, 0], [250, 50, 83], [9, 9, 9], [61, 61, 245]], np.uint8)
NAMES = ["background", "traffic light", "road", "sky"]
VOC = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [224, 224, 192]], np.uint8)
GREYS = np.array([[0] * 3, [3] * 3, [7] * 3, [26] * 3], np.uint8)
CLASSES = [ids(0) % 4, ids(1) % 2 * 2, ids(2) % 2 * 3, ids(3) * 0]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.ffcv"


def optimised(pixels):
    """With a palette of only its own colours."""
    colours, indices = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    image, data = Image.fromarray(indices.reshape(pixels.shape[:2]).astype(np.uint8)), io.BytesIO()
    image.putpalette(colours.tobytes())
    image.save(data, "PNG")
    return data.getvalue()


def folders(root, masks):
    for number, mask in enumerate(masks):
        put(root / f"images/{number:03}.png", png(picture(0)))
        put(root / f"masks/{number:03}.png", mask)
    return root


def assert_masks(reader, expected):
    np.testing.assert_array_equal([mask for _, mask in reader], expected)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\n", "{name}:{r},{g},{b}::"),
        ("class_dict.csv", "name,r,g,b\r\n", "{name}, {r}, {g}, {b}"),
        ("label_colors.txt", "", "{r} {g} {b}\t{name}"),
        ("colors.csv", "\ufeffOur classes;;;;\nID;Blue;Green;Red;Class\n", '{id};{b};{g};{r};"{name}"'),
        ("colours.txt", "", "{name} = #{r:02x}{g:02X}{b:02x}\n"),
        ("colours.txt", "", "#{r:02x}{g:02x}{b:02x} {name}"),
        ("colors.csv", ",red,green,blue,class,\n", '"7","{r}.0","{g}.0","{b}.0","{name}"'),
        ("mine.txt", "", "{id} {name} ({r}, {g}, {b})"),
    ],
)
def test_a_table_of_colours(tmp_path, out, name, head, line):
    rgba = np.dstack([COLOURS[CLASSES[2]], np.full((HEIGHT, WIDTH), 255, np.uint8)])
    root = folders(
        tmp_path / "set", [png(COLOURS[CLASSES[0]]), optimised(COLOURS[CLASSES[1]]), png(rgba), png(CLASSES[3])]
    )
    lines = [line.format(id=key, name=NAMES[key], r=r, g=g, b=b) for key, (r, g, b) in enumerate(COLOURS)]
    table = put(root / name, head + "\n".join(lines))
    options = {"colours": table} if name == "mine.txt" else {}
    for reader in (write(root, out, **options), Reader(root, **options)):
        assert reader.class_names == NAMES
        assert_masks(reader, CLASSES)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("sky 0 0 0\nroad 0 256 0", r"colours\.txt, line 2: 256 is not between 0 and 255"),
        ("sky 0 0 0\n\nroad 0 0 0", "line 3: road has the colour of sky"),
        ("sky 0 0 0\nroad 1 2", "line 2: it has no colour"),
        ("sky 0 0\nroad 1 2 3", "line 1: it has no colour"),
        ("sky 1 0 0 0", "line 1: .* add a heading"),
        ("name,r,g,b\nsky,0,0,0\nroad,0,-1,0", "line 3: '-1' is not a whole number"),
        ("sky 0 0 0\nroad 9 9 9", r"000\.png has the colours \(61 61 245\), \(250 50 83\), which .* lacks"),
    ],
)
def test_faults_in_a_table_of_colours(tmp_path, out, table, message):
    root = folders(tmp_path / "set", [png(COLOURS[CLASSES[0]])])
    put(root / "colours.txt", table)
    with pytest.raises(DatasetError, match=message):
        write(root, out)


@pytest.mark.parametrize("save", [optimised, png])
def test_a_palette_for_each_mask(tmp_path, out, save):
    for palette, expected in ((VOC, [0, 1, 2, 255]), (GREYS, GREYS[:, 0])):
        root = folders(tmp_path / "set", [save(palette[mask]) for mask in CLASSES])
        assert_masks(write(root, out), np.array(expected)[CLASSES,])
    with pytest.raises(DatasetError, match=r"\(250 50 83\).* --colours"):
        write(folders(root, [save(COLOURS[mask]) for mask in CLASSES]), out)


def test_an_odd_palette_among_many_is_noticed(tmp_path, out):
    masks = [optimised(COLOURS[CLASSES[0]])] * 64  # Every other one is looked at in advance.
    masks[1] = optimised(COLOURS[CLASSES[2]])  # Its index 1 has the colour of the others' index 2.
    assert Reader(folders(tmp_path / "set", masks))[1][1].max() == 2
    masks[1] = optimised(VOC[CLASSES[1]])
    with pytest.raises(DatasetError, match=r"001\.png has the colours \(0 128 0\).* --colours"):
        write(folders(tmp_path / "set", masks), out)


def test_black_and_white(tmp_path, out):
    blobs = np.ascontiguousarray(BLOBS)
    masks = [png(blobs * 0)] * 40
    masks[1], masks[3], masks[5] = png(blobs * 255), png(blobs > 0), png(np.dstack([blobs * 255] * 3))
    reader = write(folders(tmp_path / "set", masks), out)
    np.testing.assert_array_equal([reader[number][1] for number in (0, 1, 3, 5)], [blobs * 0, blobs, blobs, blobs])
    np.testing.assert_array_equal(write(tmp_path / "set", out, ignore_index=254)[1][1], blobs * 255)
    put(tmp_path / "set/class_names.txt", "a\nb\nc")  # Then 255 is none of the classes.
    np.testing.assert_array_equal(Reader(tmp_path / "set")[1][1], blobs * 255)


def test_black_and_white_with_other_values(tmp_path, out):
    sharp = np.ascontiguousarray(BLOBS) * 255
    with pytest.raises(DatasetError, match=r"001\.png holds 7, but .* --ignore-index 255"):
        write(folders(tmp_path / "one", [png(sharp), png(sharp // 255 * 7), *[png(sharp)] * 62]), out)
    sharp[0] = np.linspace(0, 255, WIDTH)
    with pytest.raises(DatasetError, match="soft edges"):
        write(folders(tmp_path / "soft", [png(sharp)]), out)
    assert_masks(write(tmp_path / "soft", out, ignore_index=255), [sharp])


@pytest.mark.parametrize(("source", "options"), [("set", {"split": "val"}), ("set/val", {})])
def test_the_training_split_decides_for_all(tmp_path, out, source, options):
    def validation(train, val):
        folders(tmp_path / "set/train", [train])
        folders(tmp_path / "set/val", [val])
        return write(tmp_path / source, out, **options)

    void = CLASSES[2] // 3 * 255
    assert_masks(validation(png(CLASSES[0]), png(void)), [void])
    assert_masks(validation(optimised(COLOURS[CLASSES[0]]), optimised(COLOURS[CLASSES[2]])), [CLASSES[2] // 3 * 2])
    put(tmp_path / "set/train/class_names.txt", "\n".join(NAMES))
    put(tmp_path / "set/val/class_names.txt", "background\nfox\nsky")
    reader = validation(png(CLASSES[0]), png(CLASSES[1]))
    assert reader.class_names == NAMES
    assert_masks(reader, [CLASSES[1] // 2 * 3])
    with pytest.raises(DatasetError, match="fox, which the training split lacks"):
        validation(png(CLASSES[0]), png(CLASSES[1] // 2))


@pytest.mark.parametrize("inner", [False, True], ids=["together", "unpacked apart"])
def test_cityscapes(tmp_path, out, inner):
    images, masks = (tmp_path / "set" / (f"{name}_trainvaltest/" * inner + name) for name in ("leftImg8bit", "gtFine"))
    for number, split in enumerate(("train", "val")):
        put(images / f"{split}/ulm/ulm_00000{number}_000019_leftImg8bit.png", png(picture(number)))
        for kind, mask in {"color": picture(5), "instanceIds": ids(6), "labelIds": ids(number)}.items():
            put(masks / f"{split}/ulm/ulm_00000{number}_000019_gtFine_{kind}.png", png(mask))
    for reader in (write(tmp_path / "set", out, split="val"), Reader(images / "val", masks=masks / "val")):
        np.testing.assert_equal([*reader], [(picture(1), ids(1))])
        assert (len(reader.class_names), reader.class_names[7], reader.class_names[26]) == (34, "road", "car")


@pytest.mark.parametrize(("folder", "ending"), [("annot", ""), ("_labels", "_L")])
def test_camvid(tmp_path, out, folder, ending):
    for number, split in enumerate(("train", "val")):
        put(tmp_path / f"set/{split}/a.png", png(picture(number)))
        put(tmp_path / f"set/{split}{folder}/a{ending}.png", png(ids(number)))
    np.testing.assert_equal([*write(tmp_path / "set", out, split="val")], [(picture(1), ids(1))])


def test_roboflow_keeps_masks_among_the_images(tmp_path, out):
    for number, split in enumerate(("train", "valid")):
        put(tmp_path / f"set/{split}/a_jpg.rf.0f.jpg", png(picture(number)))
        put(tmp_path / f"set/{split}/a_jpg.rf.0f_mask.png", png(CLASSES[number]))
        put(
            tmp_path / f"set/{split}/_classes.csv",
            "Pixel Value, Class\n" + "\n".join(map("{}, {}".format, range(4), NAMES)),
        )
    for reader in (write(tmp_path / "set", out, split="val"), Reader(tmp_path / "set/valid")):
        np.testing.assert_equal(([*reader], reader.class_names), ([(picture(1), CLASSES[1])], NAMES))


def test_fiftyone_keeps_images_in_data(tmp_path, out):
    put(tmp_path / "set/data/a.png", png(picture(0)))
    put(tmp_path / "set/labels/a.png", png(ids(0)))
    np.testing.assert_equal([*write(tmp_path / "set", out)], [(picture(0), ids(0))])


def test_a_sideways_photo_shows_how_an_upside_down_one_was_annotated(tmp_path, out):
    photos = [png(picture(0), 3), png(picture(1), 6)]
    root = folders(tmp_path / "set", [png(upright(photo)[:, :, 0] // 32) for photo in photos])
    for number, photo in enumerate(photos):
        put(root / f"images/{number:03}.png", photo)
    np.testing.assert_equal([image for image, _ in write(root, out)], [*map(upright, photos)])
