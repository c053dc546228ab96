"""The exception for failures that a plugin foresees."""


class PluginError(Exception):
    """A failure whose message says all that an operator needs. It is logged with no traceback."""
