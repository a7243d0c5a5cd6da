# The FFCV authors report 78.4% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 65
  end_ramp: 76
training:
  epochs: 88
