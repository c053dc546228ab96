from pathlib import Path
from typing import Annotated, Literal

from jobbus.plugin import CollectorSettings, Duration, doc


class NvmlSettings(CollectorSettings, frozen=True, kw_only=True):
    slurm_order: Annotated[
        Literal["auto", "pci", "minor"] | tuple[str, ...],
        doc("How Slurm numbers the node's GPUs: one of these words, or their UUIDs in its order."),
    ] = "auto"
    gres_conf: Annotated[
        Path | None, doc("The file that `auto` reads. Default: where Slurm keeps it.")
    ] = None
    sample_interval: Annotated[Duration, doc("Time between samples of utilization.")] = Duration(1)
    restart_after: Annotated[
        Duration, doc("The process that calls NVML is replaced when it is silent for this long.")
    ] = Duration(60)
    pause_file: Annotated[Path, doc("While this exists, NVML is closed.")] = Path(
        "/run/jobbus-nvml.pause"
    )
    proc_root: Annotated[Path, doc("The host's `/proc`, where processes are traced to jobs.")] = (
        Path("/proc")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(uuids := self.slurm_order, tuple):
            if not uuids or not all(uuid.startswith(("GPU-", "MIG-")) for uuid in uuids):
                raise ValueError("`slurm_order` must list UUIDs, which start with GPU- or MIG-")
            if len(set(uuids)) < len(uuids):
                raise ValueError("`slurm_order` lists a UUID twice")
        if self.gres_conf and self.slurm_order != "auto":
            raise ValueError("`gres_conf` is read only with `slurm_order: auto`")

    def claims(self) -> tuple[str, ...]:
        return ("this node's GPUs",)
