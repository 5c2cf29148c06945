"""The former home of the sample."""

SAMPLE = 1_000
