"""HDF5 files of demonstrations, which are only read."""
