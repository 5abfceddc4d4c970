"""A dataset reader for LeRobot, through which `lerobot-train` reads RLDS and LeRobot datasets."""
