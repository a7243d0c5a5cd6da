# What `ffcv-pipeline demo` trains: ResNet-50 on the generated sample, small enough for two CPU cores.
model:
  arch: resnet50
resolution:
  min_res: 32
  max_res: 64
  start_ramp: 1
  end_ramp: 2
lr:
  lr: 1e-3
  lr_schedule_type: cyclic
  lr_peak_epoch: 1
training:
  epochs: 4
  batch_size: 48
  global_batch_size: 48
  optimizer: adamw
  use_blurpool: 1
  distributed: 1
validation:
  batch_size: 50
  resolution: 64
  lr_tta: 0
