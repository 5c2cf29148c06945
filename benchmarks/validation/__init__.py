"""How many faults validation catches, and how often it refuses honest data."""
