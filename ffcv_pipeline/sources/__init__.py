"""Datasets as people have them: finding a split, listing its images, and numbering its classes."""
