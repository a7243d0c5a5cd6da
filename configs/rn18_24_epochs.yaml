# The FFCV authors report 68.8% top-1 with these settings. We have not reproduced that.
extends: _rn18.yaml
resolution:
  start_ramp: 17
  end_ramp: 20
training:
  epochs: 24
