# The FFCV authors report 77.2% top-1 with these settings. We have not reproduced that.
extends: _rn50.yaml
resolution:
  start_ramp: 29
  end_ramp: 34
training:
  epochs: 40
