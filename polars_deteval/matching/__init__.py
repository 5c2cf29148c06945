"""Ranking, greedy matching, and the records of what matched."""
