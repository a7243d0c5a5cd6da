"""Files that hold many images, for the formats that are built on them."""
