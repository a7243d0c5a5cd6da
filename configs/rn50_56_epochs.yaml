# The FFCV authors report 78.0% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 41
  end_ramp: 48
training:
  epochs: 56
