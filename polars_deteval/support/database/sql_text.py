"""Keeps names and users' text from being read as SQL."""


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text as an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"
