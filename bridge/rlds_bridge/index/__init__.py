"""The cached table of standardised steps and image locations."""
