"""Starting the `jobbus` command, with the libraries that were installed for it."""

import os
import sys


def main() -> None:
    _put_users_modules_last()
    from jobbus.cli import main as run

    run(prog_name="jobbus")


def _put_users_modules_last() -> None:
    """PYTHONPATH is meant for the command of `exec`, and may hold a `click.py` or a `queue.py`.

    Where jobbus itself is found through it, as under environment modules, its libraries are too.
    """
    listed = map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    users = {*listed, os.path.abspath("")}  # noqa: PTH100 - pathlib is not imported yet
    if (home := __file__.rsplit(os.sep, 2)[0]) in users:
        users = {it for it in users - {home} if not it.endswith("-packages")}
    sys.path.sort(key=users.__contains__)


if __name__ == "__main__":
    main()
