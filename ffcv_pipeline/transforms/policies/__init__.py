"""Stages that draw a list of operations for each image, and what they share."""
