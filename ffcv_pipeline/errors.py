"""The errors that bad input raises. The command line prints them without a traceback."""

from ._utils.credentials import without_credentials

__all__ = ["ConfigError", "DatasetError", "Error", "MissingExtraError", "PipelineError", "ResourceError", "WriteError"]


class Error(Exception):
    """Something the user can put right. The message names the thing, the cause and the fix."""

    def __init__(self, *arguments: object) -> None:
        # Messages quote arguments, any of which may be a URL.
        super().__init__(*(without_credentials(each) if isinstance(each, str) else each for each in arguments))


class DatasetError(Error, ValueError):
    """A dataset file, or a source of images, is damaged or is not what it should be."""


class WriteError(Error, RuntimeError):
    """A dataset could not be written. The final name holds what it held before."""


class PipelineError(Error, TypeError, ValueError):
    """A pipeline cannot work as it is put together. FFCV raises either built-in type here, so this is both."""


class ConfigError(Error, ValueError):
    """A setting is unknown, out of range or at odds with the machine."""


class ResourceError(Error, OSError):
    """The process has run out of memory, address space, threads or descriptors. Nothing is wrong with its files."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency."""


class SampleError(Exception):
    """One sample is unusable. The text finishes "Cannot write sample 7: ...", and the caller raises an `Error`."""
