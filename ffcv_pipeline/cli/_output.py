"""Plain lines for the commands that write and inspect files."""

import sys


def say(line: str) -> None:
    """Print at once. File names can hold characters that the terminal's encoding cannot."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"
