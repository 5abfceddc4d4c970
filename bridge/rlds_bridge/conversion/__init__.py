"""RLDS to LeRobot: a mapping, units of work that can run anywhere, and their assembly."""
