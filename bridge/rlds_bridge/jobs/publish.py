"""Step 5: put the finished draft in its place."""

import os

from rlds_bridge.jobs.staging import Staging, is_free
from rlds_bridge.storage.writing import sync_folder


def publish(staging: Staging) -> None:
    """Rename the draft to the destination. A dataset there is moved aside first, and outlives a kill in between."""
    staging.check_destination()  # hours may have passed since the job began
    sync_folder(staging.draft)
    if not is_free(staging.destination):
        os.rename(staging.destination, staging.replaced)
    os.rename(staging.draft, staging.destination)
    sync_folder(staging.destination.parent)
