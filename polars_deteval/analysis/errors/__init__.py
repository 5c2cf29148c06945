"""What went wrong, where, and at which confidence cut-off."""
