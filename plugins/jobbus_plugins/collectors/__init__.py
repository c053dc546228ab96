"""The built-in collectors: each reads one source, and knows nothing of the sinks."""
