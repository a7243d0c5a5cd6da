"""Converting a source to a dataset file."""
