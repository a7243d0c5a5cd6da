# The FFCV authors report 73.8% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 11
  end_ramp: 13
training:
  epochs: 16
