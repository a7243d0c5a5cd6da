"""Running an epoch: its threads, its memory, and each batch's way through the plan."""
