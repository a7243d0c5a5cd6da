# The FFCV authors report 66.9% top-1 with these settings. We have not reproduced that.
extends: _rn18.yaml
resolution:
  start_ramp: 11
  end_ramp: 13
training:
  epochs: 16
