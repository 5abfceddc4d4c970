"""From a pipeline description to PyTorch batches."""
