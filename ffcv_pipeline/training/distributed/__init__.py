"""Starting ranks, communicating between them, and stopping them together."""
