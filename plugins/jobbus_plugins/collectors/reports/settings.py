"""The settings of the `reports` collector."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from jobbus.plugin import Address, CollectorSettings, Duration, Secret, doc
from jobbus_plugins.common.http_server import HostsSetting, TlsSetting


class ReportsSettings(CollectorSettings, frozen=True, kw_only=True):
    socket: Annotated[
        Path | None, doc("The Unix socket for this node's jobs. `null` turns it off.")
    ] = Path("/run/jobbus/reports.sock")
    listen: Annotated[
        Address | None, doc("Take reports over TCP too, such as on `0.0.0.0:9783`. Needs a token.")
    ] = None
    tls: TlsSetting = None
    hosts: HostsSetting = ()
    token: Annotated[Secret | None, doc("The site's token, of at least 16 characters.")] = None
    token_file: Annotated[Path | None, doc("A file that holds it, read at each use.")] = None
    forget_after: Annotated[
        Duration, doc("How long to keep a silent job that nothing shows to be running.")
    ] = Duration(86400)
    max_jobs: Annotated[int, Meta(ge=1), doc("The most jobs that are kept.")] = 5000
    max_jobs_per_user: Annotated[int, Meta(ge=1), doc("The most of one user's.")] = 1000
    max_requests_per_second: Annotated[
        int, Meta(ge=1), doc("Of one user. Ten seconds' worth may come at once.")
    ] = 100
    cgroup_root: Annotated[Path, doc("The node's cgroup mount.")] = Path("/sys/fs/cgroup")
    proc_root: Annotated[Path, doc("Where the node's processes are read.")] = Path("/proc")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.socket or self.listen):
            raise ValueError("set `socket` or `listen`, or no report can arrive")
        if self.listen and not (self.token or self.token_file):
            raise ValueError("`listen` needs `token_file` or `token`")
        if self.tls and not self.listen:
            raise ValueError("`tls` is for `listen`, which is not set")
        if self.token and self.token_file:
            raise ValueError("set `token` or `token_file`, not both")
