# What the ResNet-18 recipes share. Their data: bash write_dataset.sh 400 0.1 90
extends: _imagenet.yaml
model:
  arch: resnet18
data:
  order: quasi_random
lr:
  lr: 0.5
training:
  batch_size: 1024  # Lower it to fit a smaller GPU. A step keeps its size.
  global_batch_size: 1024
  weight_decay: 5e-5
logging:
  log_level: 0
