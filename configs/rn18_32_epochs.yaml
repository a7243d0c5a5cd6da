# The FFCV authors report 70.0% top-1 with these settings. We have not reproduced that.
extends: _rn18.yaml
resolution:
  start_ramp: 23
  end_ramp: 27
training:
  epochs: 32
