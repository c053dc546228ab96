"""The built-in plugins. They use only the public API, as anyone's do."""
