"""A run's folder and what it holds: checkpoints, the training state and logs."""
