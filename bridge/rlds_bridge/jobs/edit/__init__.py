"""The job that changes a dataset, in place or into a copy."""
