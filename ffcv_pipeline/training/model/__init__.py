"""Building a classifier, loading its starting weights, and describing it in `model.json`."""
