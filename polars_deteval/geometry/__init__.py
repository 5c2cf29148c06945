"""The shapes that can be scored."""
