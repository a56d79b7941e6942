import os

# Tests, and the notebooks' kernels that they start, send nothing anywhere.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
