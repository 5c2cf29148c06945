"""Using DuckDB: connections, quoting, and its parser of JSON."""
