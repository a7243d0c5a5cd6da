"""Native functions from pixels and parameters to pixels. They know nothing of torch or of files."""
