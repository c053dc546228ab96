"""The built-in sinks: each sends or serves what the processors have made."""
