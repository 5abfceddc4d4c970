"""Decoding, resizing and augmenting on an NVIDIA GPU. Only `rlds_bridge.torch.cuda` imports this."""
