"""One module per foreign API. Each only translates calls into the public ones of `EpisodeLogger`."""
