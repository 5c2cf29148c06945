"""Plumbing that knows nothing of detection: files, threads, progress and general expressions."""
