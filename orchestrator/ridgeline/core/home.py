"""Where local state lives."""

import os
from pathlib import Path

import platformdirs

# The folders of a home whose models Ridgeline makes by itself.
BUILTIN_FOLDER, DARKNET_FOLDER, EXPORTS_FOLDER = "builtin", "darknet", "exports"
# What was worked out from models' graphs.
ANALYSES_FOLDER = "analyses"
# The lab that `ridgeline login` chose.
LOGIN_FILE = "login.json"


def home() -> Path:
    folder = Path(os.environ.get("RIDGELINE_HOME") or platformdirs.user_data_dir("ridgeline", appauthor=False))
    folder = folder.expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
