# The FFCV authors report 76.6% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 23
  end_ramp: 27
training:
  epochs: 32
