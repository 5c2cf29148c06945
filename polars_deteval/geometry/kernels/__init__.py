"""The NumPy code behind masks, keypoints and rotated boxes. It is imported only when one of those is used."""
