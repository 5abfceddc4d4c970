"""Local files, atomic writes and the cache folder."""
