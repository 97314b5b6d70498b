"""ONNX models: graph inspection, input encoding and inference."""
