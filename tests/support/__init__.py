"""Datasets, oracles and fakes that several test files use."""
