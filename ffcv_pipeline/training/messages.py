"""The trainer's messages. Under a launcher, only rank 0 prints."""

import os
import sys
from collections.abc import Iterable
from difflib import get_close_matches

from .._utils.display import Display
from .._utils.text import printable


def say(text: str) -> None:
    if _is_main_rank():
        Display(sys.stdout).write(printable(text) + "\n")


def warn(text: str) -> None:
    if _is_main_rank():
        display = Display(sys.stderr)
        erase_bar = "\r\x1b[K" if display.isatty() else ""
        display.write(f"{erase_bar}warning: {printable(text)}\n")


def nearest(word: str, choices: Iterable[str]) -> str:
    return get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote inside one of ours."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__).rstrip(".")


def under_launcher() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def _is_main_rank() -> bool:
    return not under_launcher() or os.environ["RANK"] == "0"
