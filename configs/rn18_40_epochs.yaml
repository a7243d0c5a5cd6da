# The FFCV authors report 70.6% top-1 with these settings. We have not reproduced that.
extends: _rn18.yaml
resolution:
  start_ramp: 29
  end_ramp: 34
training:
  epochs: 40
