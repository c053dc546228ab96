"""The built-in processors: each derives facts, results or tables, with no I/O and no clock."""
