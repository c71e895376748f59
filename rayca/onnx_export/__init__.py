"""A policy as an ONNX graph, which acts with no rayca."""
