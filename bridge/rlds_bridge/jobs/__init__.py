"""Jobs that turn datasets into another dataset: `convert` and `merge`. Start reading at `engine.py`."""
