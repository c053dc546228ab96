"""Installing a plugin as another distribution would, for one process."""

import os


def install(folder, **modules):
    """Return the environment in which each module's source is a `jobbus` entry point."""
    site = folder / "site"
    metadata = site / "acme-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    entries = "".join(f"{name} = acme_{name}\n" for name in modules)
    (metadata / "entry_points.txt").write_text(f"[jobbus]\n{entries}")
    for name, source in modules.items():
        (site / f"acme_{name}.py").write_text(source)
    return os.environ | {"PYTHONPATH": str(site)}
