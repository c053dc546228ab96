"""Job telemetry for batch and GPU clusters.

The public API is what `jobbus.model`, `jobbus.plugin` and `jobbus.testing` list in `__all__`.
Every other module, their submodules included, may change in any release.
"""

from importlib.metadata import version

__version__ = version("jobbus")
