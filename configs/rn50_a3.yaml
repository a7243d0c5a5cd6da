# Procedure A3 of "ResNet strikes back" (Wightman et al., 2021). docs/recipes.md has its sources and what differs.
model:
  arch: resnet50
  arguments:
    zero_init_residual: true  # As timm's ResNet does.
data:
  interpolation: bicubic
resolution:
  min_res: 160
  max_res: 160
augmentation:
  policy: timm
  timm_policy: rand-m6-mstd0.5-inc1
  mixup_alpha: 0.1
  cutmix_alpha: 1.0
lr:
  lr: 8e-3
  min_lr: 1e-6
  lr_schedule_type: cosine
  warmup_epochs: 5
training:
  epochs: 100
  batch_size: 256
  global_batch_size: 2048
  optimizer: lamb
  weight_decay: 0.02
  decay_biases: 0
  clip_grad_norm: 1  # timm's LAMB does this itself.
  loss: bce
  label_smoothing: 0
  distributed: 1
validation:
  batch_size: 256
  resolution: 224
  crop_ratio: 0.95
  lr_tta: 0
dist:
  world_size: auto
