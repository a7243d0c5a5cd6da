"""The kernels that take masks, boxes and keypoints through their image's geometry."""
