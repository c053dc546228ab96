"""Job telemetry for batch and GPU clusters.

The public API is `jobbus.model`, `jobbus.plugin`, `jobbus.exposition` and `jobbus.testing`.
"""

from importlib.metadata import version

__version__ = version("jobbus")
