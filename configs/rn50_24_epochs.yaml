# The FFCV authors report 75.6% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 17
  end_ramp: 20
training:
  epochs: 24
