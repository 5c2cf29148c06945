"""A run's metrics for any choice of images, classes and objects."""
