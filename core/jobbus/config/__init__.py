"""From a YAML file to typed settings."""

from jobbus.config.daemon import (
    SECTIONS,
    Config,
    DaemonSettings,
    Entry,
    bare_config,
    config_from_section,
    detect_config,
    load_config,
)
from jobbus.config.document import ConfigError

__all__ = [
    "SECTIONS",
    "Config",
    "ConfigError",
    "DaemonSettings",
    "Entry",
    "bare_config",
    "config_from_section",
    "detect_config",
    "load_config",
]
