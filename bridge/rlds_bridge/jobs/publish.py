"""Step 5: put the finished draft in its place."""

import os

from rlds_bridge.formats import registry
from rlds_bridge.jobs.staging import Staging
from rlds_bridge.storage.replacement import Replacement, replace_files, settle
from rlds_bridge.storage.writer_lock import writer_lock
from rlds_bridge.storage.writing import sync_folder

_CARD = "README.md"


def publish(staging: Staging) -> list[str]:
    """Make the draft the dataset at the destination, whose other files stay. Returns notes for the user."""
    destination = staging.destination
    if not destination.exists():
        sync_folder(staging.draft)
        os.rename(staging.draft, destination)
        sync_folder(destination.parent)
        return []
    notes = []
    with writer_lock(destination):
        settle(destination)
        old = staging.check_destination()  # hours may have passed since the job began
        if _CARD not in old and (destination / _CARD).exists() and (staging.draft / _CARD).exists():
            (staging.draft / _CARD).unlink()
            notes.append(f"{destination / _CARD} has been edited, so it stays as it is, and may be out of date.")
        replace_files(destination, staging.draft, Replacement(sorted(old), registry.FORMATS[staging.family].marker))
    return notes
