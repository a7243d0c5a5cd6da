"""Our own files, which are also FFCV's. docs/format.md describes their bytes."""
