"""Loading images where they lie, with no conversion."""
