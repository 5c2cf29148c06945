"""A module for each subcommand, whose `command` it is."""
