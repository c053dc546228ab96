"""What a user gets from pip, in a fresh environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.samples import Samples

CHECKOUT = Path(__file__).parents[2]
PACKAGED = ["core", "plugins", "pyproject.toml", "README.md", ".gitignore"]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("jobbus-*.whl"))


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    folder.mkdir()
    for name in PACKAGED:
        copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
        copy(CHECKOUT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_jobbus_once_works_when_installed(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", source(tmp_path / "source"))
    shutil.rmtree(tmp_path / "source")
    page = Samples(run(tmp_path / "env/bin/jobbus", "once", cwd=tmp_path, env={"PATH": os.defpath}))
    assert page.value("jobbus_collector_up", collector="host") == 1
    assert page.value("jobbus_host_memory_used_bytes") > 0
