"""Object detection, in any geometry."""
