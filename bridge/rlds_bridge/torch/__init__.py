"""The pipeline's iterator as PyTorch datasets: tensors, DataLoader workers and collating."""
