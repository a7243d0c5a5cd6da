"""torch's DataLoader on our kernels."""
