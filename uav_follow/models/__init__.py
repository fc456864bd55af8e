"""Model files and ONNX Runtime sessions."""
