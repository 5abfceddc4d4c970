"""The data settings of other training code, each in one call."""
