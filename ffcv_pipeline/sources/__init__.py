"""ImageNet as people have it, turned into encoded images and labels. Private to the package."""
