"""The last release, installed beside the checkout, as a baseline."""

import subprocess
import sys
from pathlib import Path

COMMIT = "adb0065"
_CHECKOUT = Path(__file__).parents[2]


def released_jobbus():
    """Return its command. The first call installs it, from the clone's own history."""
    folder = _CHECKOUT / "build" / f"release-{COMMIT}"
    if not (folder / "bin/jobbus").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        source = f"git+{_CHECKOUT.as_uri()}@{COMMIT}"
        subprocess.run([folder / "bin/pip", "install", "--quiet", source], check=True)
    return [str(folder / "bin/python"), "-m", "jobbus"]
