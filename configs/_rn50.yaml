# What the ResNet-50 recipes share. Their data: bash write_dataset.sh 500 0.5 90
extends: _imagenet.yaml
model:
  arch: resnet50
lr:
  lr: 1.7
training:
  batch_size: 512  # Lower it to fit a smaller GPU. A step keeps its size.
  global_batch_size: 4096
  weight_decay: 1e-4
