"""Which step is drawn when, and the numbers that go with it."""
