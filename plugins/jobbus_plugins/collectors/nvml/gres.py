"""Reading from Slurm's gres.conf in which order it numbers this node's GPUs."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from jobbus_plugins.common.slurm_notation import MAX_GPU_INDEX, expand_hosts, parse_gpus

Minors = tuple[int | None, ...]
"""Device numbers by GRES index. None is a GPU that is not a whole NVIDIA card."""

FOLDERS = (
    "/etc/slurm",
    "/etc/slurm-llnl",
    "/usr/local/etc",
    "/run/slurm/conf",
    "/var/spool/slurmd/conf-cache",
)
_MAX_BYTES = 4 << 20
_MAX_FILES = 100
_MAX_NAMED_NODES = 1_000_000
_SETTING = re.compile(r'\b(\w++)\s*+=\s*+(?:"([^"]*+)"|(\S++))')


def find_gres_conf() -> Path | None:
    own = [str(Path(conf).parent)] if (conf := os.environ.get("SLURM_CONF")) else []
    paths = (Path(folder, "gres.conf") for folder in [*own, *FOLDERS])
    return next((path for path in paths if path.exists()), None)


def read_order(path: Path, names: Collection[str]) -> Literal["pci", "minor"] | Minors:
    """Return AutoDetect's order, or else the node's File= devices. Errors are ValueError."""
    everywhere = here = ""
    gpus: list[tuple[str, int | None]] = []
    for entry in _entries(path, names):
        if _is_default(entry):
            continue
        if entry.keys() == {"autodetect"}:
            everywhere = entry["autodetect"]
        elif "autodetect" in entry:
            here = entry["autodetect"]
        if entry.get("name", "").lower() == "gpu":
            gpus += [(entry.get("type", "").lower(), minor) for minor in _minors(entry)]
        if len(gpus) > MAX_GPU_INDEX + 1:
            raise ValueError(f"it gives the node more than {MAX_GPU_INDEX + 1} GPUs")
    detection = (here or everywhere).lower()
    if detection == "nvidia":  # it finds no NVLinks, which are what Slurm takes PCI order from
        return tuple(sorted(minor for _, minor in gpus if minor is not None)) or "minor"
    if detection not in ("", "off"):
        return "pci"
    if len({gpu_type for gpu_type, _ in gpus}) > 1:  # slurmd takes them in slurm.conf's order
        types = _declared_types(path.with_name("slurm.conf"), names)
        gpus.sort(key=lambda gpu: [*types, gpu[0]].index(gpu[0]))
    return tuple(minor for _, minor in gpus)


def _minors(entry: dict[str, str]) -> list[int | None]:
    if "multiplefiles" in entry:
        return [None]
    files = expand_hosts(entry.get("file") or entry.get("files", ""))
    matches = (re.fullmatch(r".*/nvidia(\d+)", file) for file in files)
    return [int(match[1]) if match else None for match in matches]


def _declared_types(slurm_conf: Path, names: Collection[str]) -> list[str]:
    default = ""
    for entry in _entries(slurm_conf, names):
        if _is_default(entry):
            default = entry.get("gres", default)
        elif "nodename" in entry:
            return [grant.type.lower() for grant in parse_gpus(entry.get("gres", default))]
    return []


def _is_default(entry: dict[str, str]) -> bool:
    return entry.get("nodename", "").lower() == "default"


def _entries(path: Path, names: Collection[str]) -> Iterator[dict[str, str]]:
    """Leave out those that are about other nodes."""
    named = 0
    for line in _lines(path, []):
        entry = {key.lower(): quoted or bare for key, quoted, bare in _SETTING.findall(line)}
        if "nodename" in entry and not _is_default(entry):
            hosts = expand_hosts(entry["nodename"])
            if (named := named + len(hosts)) > _MAX_NAMED_NODES:
                raise ValueError(f"its lines name more than {_MAX_NAMED_NODES} nodes in all")
            if not any(host in names or host.partition(".")[0] in names for host in hosts):
                continue
        yield entry


def _lines(path: Path, sizes: list[int]) -> Iterator[str]:
    """`sizes` has those of the files read so far."""
    if len(sizes) >= _MAX_FILES:
        raise ValueError(f"it includes itself, or more than {_MAX_FILES} files")
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    sizes.append(len(content))
    if sum(sizes) > _MAX_BYTES:
        raise ValueError(f"with its includes, it is larger than {_MAX_BYTES >> 20} MiB")
    text = re.sub(r"#.*", "", content.decode(errors="replace"))
    for line in re.sub(r"\\[ \t\r]*+\n", "", text).splitlines():
        if included := re.fullmatch(r"(?i)\s*+include\s++(\S++)\s*", line):
            yield from _lines(path.parent / included[1], sizes)
        else:
            yield line
