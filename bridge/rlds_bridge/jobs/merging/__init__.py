"""Several datasets of one format as one, without decoding their images."""
