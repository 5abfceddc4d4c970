"""Recipes: what the keys of a dataset mean."""
