"""The types that every layer shares: episodes, frames, schemas, codecs and errors."""
