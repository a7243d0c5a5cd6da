# Retrain a pretrained model without losing what it knows. See docs/fine-tuning.md.
model:
  arch: resnet50
  weights: hf-hub:timm/resnet50.a1_in1k
data:
  interpolation: bicubic  # As these weights were trained. torchvision's want bilinear.
resolution:
  min_res: 224
  max_res: 224
lr:
  lr: 1e-4  # For a head that is kept.
  backbone_ratio: 0.1
  new_head_ratio: 30
  lr_schedule_type: cosine
  warmup_epochs: 0.5
training:
  epochs: 10
  batch_size: 64
  global_batch_size: auto  # 64, or fewer for a small dataset.
  optimizer: adamw
  weight_decay: 0.01
  clip_grad_norm: 1
  freeze_bn: 1
  patience: 3
  distributed: 1
validation:
  batch_size: 128
  resolution: 224
dist:
  world_size: auto
