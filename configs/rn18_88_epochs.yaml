# The FFCV authors report 72.4% top-1 with these settings. We have not reproduced that.
extends: _rn18.yaml
resolution:
  start_ramp: 65
  end_ramp: 76
training:
  epochs: 88
