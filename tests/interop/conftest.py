import os
import tempfile

# Before lerobot is imported: nothing may be fetched, reported or cached in the user's home.
_home = tempfile.TemporaryDirectory()
os.environ["RLDS_BRIDGE_CACHE"] = os.path.join(_home.name, "rlds-bridge")
os.environ.update(HF_HOME=_home.name, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
