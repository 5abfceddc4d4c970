"""Looking at data and checking it."""
