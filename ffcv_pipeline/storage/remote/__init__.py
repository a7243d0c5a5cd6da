"""Object storage: range requests, the windows that are fetched with them, and the disk cache."""
