"""The `reports` collector."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote

from jobbus.model import Job, Progress
from jobbus.model.own_jobs import EXEC, RunningCommands
from jobbus.plugin import Address, Collector, PluginError, Register, hookimpl
from jobbus.plugin.accounts import account_name
from jobbus_plugins.collectors.reports.bodies import bad_report, parse
from jobbus_plugins.collectors.reports.callers import Callers, JobStep
from jobbus_plugins.collectors.reports.quotas import RequestRates
from jobbus_plugins.collectors.reports.settings import ReportsSettings
from jobbus_plugins.collectors.reports.store import JobName, Reporter, ReportStore
from jobbus_plugins.collectors.reports.tokens import check_bearer, read_site_token
from jobbus_plugins.common.http_server import (
    HttpServer,
    Limits,
    Peer,
    Request,
    RequestError,
    Response,
    Route,
)

LIMITS = Limits(body_bytes=1 << 16)
_SCHEDULER = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_MAX_JOB_ID_LENGTH = 512
_MAX_COMMAND_LENGTH = 200


class ReportsCollector(Collector):
    """Progress that jobs report over HTTP: on this node's Unix socket, or over TCP with a token."""

    settings: ReportsSettings

    def open(self) -> None:
        settings = self.settings
        self._callers = Callers(settings, self.context)
        self._store = ReportStore(settings, self.context, self._callers)
        self._rates = RequestRates(settings.max_requests_per_second)
        self._commands: dict[str, Job] = {}
        self._servers = ExitStack()
        served = []
        try:
            if settings.listen:
                read_site_token(settings)
                path = "/v1/progress/{scheduler}/{job_id...}"
                served.append(self._serve(settings.listen, path, self._from_network))
            if settings.socket:
                served.append(self._serve(settings.socket, "/v1/progress", self._from_socket))
        except PluginError:
            self.close()
            raise
        for server in served:
            self.context.log.info("taking reports on %s", server.address)

    def close(self) -> None:
        self._servers.close()
        self._store.save()

    def collect(self) -> Iterator[Progress | RunningCommands]:
        commands, living = list(self._commands), self._store.living()
        self._store.save()
        yield Progress(living)
        for ended in set(commands) - {it.key for it in living if it.scheduler == EXEC}:
            del self._commands[ended]
        if jobs := tuple(self._commands.values()):
            yield RunningCommands(jobs=jobs)

    def _serve(self, address: Address | Path, path: str, route: Route) -> HttpServer:
        routes = {f"POST {path}": route}
        tls = self.settings.tls if isinstance(address, Address) else None
        hosts = self.settings.hosts
        server = HttpServer(
            address, routes, self.context, LIMITS, tls=tls, hosts=hosts, routes_authenticate=True
        )
        self._servers.callback(server.close)
        return server

    def _from_socket(self, request: Request) -> Response:
        peer = request.client
        assert isinstance(peer, Peer)
        user = f"uid {peer.uid}"
        self._rates.admit(user)
        command = unquote(request.headers.get("Jobbus-Command", ""))[:_MAX_COMMAND_LENGTH]
        owner, presence = self._callers.identify(peer, request.connection, bool(command))
        name = JobName(owner.scheduler, key=owner.key)
        job = self._store.find(name)
        if job and job.uid not in (None, peer.uid):
            problem = f"job {job.id} does not belong to uid {peer.uid}"
            raise RequestError(HTTPStatus.FORBIDDEN, problem, "anothers_job")
        self._store.take(Reporter(name, user, peer, presence), parse(request))
        if owner.scheduler == EXEC and isinstance(presence, JobStep):
            age = time.clock_gettime(time.CLOCK_BOOTTIME) - presence.daemon.started_at
            job = Job(
                id=owner.key,
                state="running",
                name=command,
                user=account_name(peer.uid),
                uid=peer.uid,
                start_time=time.time() - age,
            )
            self._commands.setdefault(owner.key, job)
        return Response([])

    def _from_network(self, request: Request) -> Response:
        scheduler, job_id = request.params["scheduler"], request.params["job_id"]
        fit_id = job_id.isprintable() and len(job_id) <= _MAX_JOB_ID_LENGTH
        if not (_SCHEDULER.fullmatch(scheduler) and fit_id):
            raise bad_report("the path must end in a scheduler and a job's id, such as slurm/42")
        check_bearer(request.headers.get("Authorization", ""), self._token(), scheduler, job_id)
        # An array task's $SLURM_JOB_ID is the name of its cgroup, and not its id in the queue.
        name = JobName(scheduler, job_id, job_id if scheduler == "slurm" else "")
        job = self._store.find(name)
        user = f"user {job.user}" if job and job.user else f"job {scheduler}/{job_id}"
        self._rates.admit(user)
        self._store.take(Reporter(name, user), parse(request))
        return Response([])

    def _token(self) -> str:
        try:
            return read_site_token(self.settings)
        except PluginError as error:
            self.context.log.error("%s", error)
            problem = "the daemon cannot read its token"
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem, "no_token") from None


@hookimpl
def register_plugins(register: Register) -> None:
    register("reports", ReportsCollector)
