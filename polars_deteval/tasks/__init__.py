"""The front objects: thin, immutable views of a run's tables."""
