"""From one format to the other: a mapping, units of work that can run anywhere, and their assembly."""
