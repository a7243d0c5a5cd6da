"""Using trained weights: validation, the `eval` command and ONNX export."""
