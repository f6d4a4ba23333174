"""A function's closed graph, printed as ONNX one primitive at a time."""
