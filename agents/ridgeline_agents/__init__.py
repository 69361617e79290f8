"""What runs on a lab machine. Importing it turns off the telemetry of every library that it may load."""

import os

# Each library reads its switch when first imported, so these cannot wait for a function call.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ.update(NO_TELEMETRY)
