"""LeRobot datasets, written without lerobot."""
