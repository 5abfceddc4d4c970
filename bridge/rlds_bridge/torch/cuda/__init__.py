"""The back end of `device="cuda"`. Start reading at `backend.py`."""
