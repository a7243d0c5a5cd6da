"""Getting a dataset's bytes into memory ahead of the batches that need them."""
