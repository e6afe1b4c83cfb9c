"""The measurements behind every figure in the docs. Each module with a `run(data)` is one benchmark."""
