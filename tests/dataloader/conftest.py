import pytest
from PIL import Image
from torchvision.datasets import ImageFolder


@pytest.fixture(scope="session")
def root(tmp_path_factory, pictures):
    """24 JPEGs, each a class of its own, so that a label tells which sample it is."""
    root = tmp_path_factory.mktemp("photos")
    for number, picture in enumerate(pictures[:24]):
        (root / f"{number:02}").mkdir()
        image = Image.fromarray(picture).convert("L" if number == 5 else "RGB")
        image.save(root / f"{number:02}" / "photo.jpg", quality=90, subsampling=number % 3)
    return root


@pytest.fixture
def folder(root):
    return lambda transform, **arguments: ImageFolder(root, transform, **arguments)
