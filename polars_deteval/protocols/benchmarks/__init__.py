"""A file of rules for each benchmark."""
