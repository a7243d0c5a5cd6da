"""What the bytes of a dataset file mean. docs/format.md describes them."""
