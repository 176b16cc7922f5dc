from types import SimpleNamespace

StructuredOutputsParams = SimpleNamespace
