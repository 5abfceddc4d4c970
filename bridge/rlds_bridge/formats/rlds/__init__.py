"""RLDS as TFDS stores it, read and written without TensorFlow."""
