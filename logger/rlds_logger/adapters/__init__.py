"""One module per foreign API. Each only translates calls for `EpisodeLogger`."""
