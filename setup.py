"""Package discovery. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # The recipes stay at the top of the checkout, where people edit them, and ship inside the package.
    packages=[*find_packages(include=["ffcv_pipeline*"]), "ffcv_pipeline.configs"],
    package_dir={"ffcv_pipeline.configs": "configs"},
)
