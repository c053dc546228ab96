"""Job telemetry for batch and GPU clusters.

The public API is `jobbus.model`, `jobbus.plugin` and `jobbus.exposition`.
"""

from importlib.metadata import version

__version__ = version("jobbus")
