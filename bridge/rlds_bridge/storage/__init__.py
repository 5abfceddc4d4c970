"""Local and remote files behind one interface, atomic writes, locks and caches."""
