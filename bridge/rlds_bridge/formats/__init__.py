"""The dataset formats, behind one reader interface and one registry."""
