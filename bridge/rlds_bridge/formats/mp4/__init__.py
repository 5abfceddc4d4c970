"""MP4 files as tables of byte ranges: finding frames, decoding them, and joining them."""
