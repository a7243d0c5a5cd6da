# What the twelve ImageNet recipes share. The settings are the FFCV authors'.
resolution:
  min_res: 160
  max_res: 192
lr:
  lr_schedule_type: cyclic
  lr_peak_epoch: 2
training:
  optimizer: sgd
  momentum: 0.9
  label_smoothing: 0.1
  use_blurpool: 1
  distributed: 1
validation:
  resolution: 256
  lr_tta: 1
dist:
  world_size: auto
