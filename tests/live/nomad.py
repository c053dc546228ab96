"""A private Nomad with ACLs: one server or three, and a client that runs raw_exec tasks.

It runs as `nobody`, since a root client would make cgroups on the host, and in a PID namespace of
its own, so that every task ends with it.
"""

import json
import shutil
import ssl
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import quote

import psutil
import trustme

from tests.live.sandbox import LAB
from tests.support.daemon import RunningDaemon
from tests.support.samples import Samples
from tests.support.waiting import eventually

BINARY = LAB / "nomad-1.11.3" / "bin" / "nomad"
CLIENT_NAME = "worker"
CLIENT_MHZ, CLIENT_MIB = 4000, 4096
SERVER_NAME = "server.global.nomad"
"""What the agents' certificate is made out to."""
MONITOR_POLICY = """
namespace "*" { capabilities = ["list-jobs", "read-job"] }
node { policy = "read" }
agent { policy = "read" }
"""

_SECOND = 10**9
_CLIENT = {
    "enabled": True,
    "network_interface": "lo",
    "cpu_total_compute": CLIENT_MHZ,
    "memory_total_mb": CLIENT_MIB,
    "gc_disk_usage_threshold": 99,
    "options": {
        "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
        "driver.allowlist": "raw_exec",
    },
}


def task_group(script="sleep 900", name="work", count=1, retries=0, **resources):
    """A group whose one task, `main`, runs a shell script. Nomad expands `${...}` in it."""
    task = {
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": 100, "MemoryMB": 32} | resources,
        "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 1},
    }
    again = {"Attempts": retries, "Interval": 3600 * _SECOND, "Unlimited": False}
    return {
        "Name": name,
        "Count": count,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 10},
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": again | {"Delay": 5 * _SECOND, "DelayFunction": "constant"},
    }


class Agent:
    """One process. Agent number n has the ports 4n46 to 4n48."""

    def __init__(self, folder, name, number, scheme, settings):
        self.name = name
        self.url = f"{scheme}://127.0.0.1:4{number}46"
        self._folder = folder / name
        self._folder.mkdir()
        shutil.chown(self._folder, "nobody")
        ports = {"http": 46, "rpc": 47, "serf": 48}
        config = {
            "name": name,
            "data_dir": str(self._folder / "data"),
            "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(ports, "127.0.0.1"),
            "ports": {it: 4000 + 100 * number + port for it, port in ports.items()},
            "disable_update_check": True,
            "acl": {"enabled": True},
            "consul": dict.fromkeys(
                ["auto_advertise", "server_auto_join", "client_auto_join"], False
            ),
            "telemetry": {"collection_interval": "1s", "prometheus_metrics": True},
        }
        (self._folder / "agent.json").write_text(json.dumps(config | settings))
        self._running = None

    def start(self):
        command = [
            *("unshare", "--pid", "--mount-proc", "--kill-child"),
            *("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=KILL"),
            *("sh", "-c", '"$0" agent -config agent.json >&2; exit', BINARY),
        ]
        self._running = RunningDaemon(
            command,
            self._folder / "agent.log",
            cwd=self._folder,
            env={"PATH": "/usr/bin:/bin", "HOME": str(self._folder), "CHECKPOINT_DISABLE": "1"},
        )

    @property
    def log(self):
        return self._running.log

    @property
    def is_running(self):
        return bool(self._running) and self._running.process.poll() is None

    def kill(self):
        if self.is_running:
            for init in psutil.Process(self._running.process.pid).children():
                init.kill()
                self._running.process.wait(30)  # it ends once the namespace is empty
            self._running.kill()


class Nomad:
    """`token` may do anything. With `tls`, every caller needs `cert_file` and `key_file`."""

    def __init__(self, servers=1, client=True, tls=False):
        interfaces = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
        assert len(interfaces.splitlines()) == 1, "needs a network that has only loopback"
        self.folder = Path(tempfile.mkdtemp(prefix="nomad-"))  # nobody cannot reach tmp_path
        self.folder.chmod(0o755)
        self.token = ""
        common, context = self._make_certificates() if tls else ({}, None)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        scheme, numbers = "https" if tls else "http", range(1, servers + 1)
        join = {"retry_join": ["127.0.0.1:4148"], "retry_interval": "1s"}
        server = {"enabled": True, "bootstrap_expect": servers, "server_join": join}
        self.servers = [
            Agent(self.folder, f"server{it}", it, scheme, common | {"server": server})
            for it in numbers
        ]
        its_own = {
            "servers": [f"127.0.0.1:4{it}47" for it in numbers],
            "alloc_mounts_dir": str(self.folder / CLIENT_NAME / "mounts"),
        }
        settings = {
            "client": _CLIENT | its_own,
            "plugin": [{"raw_exec": [{"config": [{"enabled": True}]}]}],
        }
        self.client = (
            Agent(self.folder, CLIENT_NAME, 9, scheme, common | settings) if client else None
        )

    def start(self):
        for server in self.servers:
            server.start()
        eventually(lambda: self.call("/v1/status/leader") != "", 60)
        self.token = eventually(lambda: self.call("/v1/acl/bootstrap", {}))["SecretID"]
        if self.client:
            # A client that registers before the keyring is ready waits 15 s to try again.
            eventually(lambda: self.call("/.well-known/jwks.json")["keys"] != [])
            self.client.start()
            eventually(lambda: [it["Status"] for it in self.call("/v1/nodes")] == ["ready"], 60)
        return self

    def close(self):
        for agent in filter(None, [self.client, *self.servers]):
            agent.kill()
        shutil.rmtree(self.folder)

    @property
    def url(self):
        return next(server for server in self.servers if server.is_running).url

    def request(self, path, body=None, method=None, agent=None):
        """Return the answer's bytes. A `body` makes it a POST."""
        request = urllib.request.Request(
            (agent.url if agent else self.url) + path,
            None if body is None else json.dumps(body).encode(),
            {"X-Nomad-Token": self.token},
            method=method,
        )
        try:
            with self._opener.open(request, timeout=20) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise AssertionError(f"{path} gave {error.code}: {error.read()}") from None

    def call(self, *arguments, **options):
        return json.loads(self.request(*arguments, **options) or "null")

    def make_token(self, policy=MONITOR_POLICY):
        name = f"policy-{len(self.call('/v1/acl/policies'))}"
        self.call(f"/v1/acl/policy/{name}", {"Name": name, "Rules": policy})
        return self.call("/v1/acl/token", {"Type": "client", "Policies": [name]})["SecretID"]

    def add_namespace(self, name):
        self.call(f"/v1/namespace/{name}", {"Name": name})

    def submit(self, job_id, *groups, namespace="default", **fields):
        """Register a job: a batch job of one `task_group()`, unless told otherwise."""
        job = {"ID": job_id, "Name": job_id, "Namespace": namespace, "Type": "batch"}
        job |= {"TaskGroups": groups or [task_group()]} | fields
        self.call("/v1/jobs", {"Job": job})

    def job(self, job_id, action="", body=None, method=None, namespace="default", query=""):
        """Call `/v1/job/ID`, or an action under it such as `/dispatch`."""
        path = f"/v1/job/{quote(job_id, safe='')}{action}?namespace={namespace}&{query}"
        return self.call(path, body, method)

    def stop(self, job_id, purge=False, **where):
        self.job(job_id, method="DELETE", query=f"purge={str(purge).lower()}", **where)

    def wait_for(self, job_id, *statuses, **where):
        """Wait until the job's allocations have just these statuses, and return them."""

        def listed():
            allocations = self.job(job_id, "/allocations", **where)
            assert sorted(it["ClientStatus"] for it in allocations) == sorted(statuses), job_id
            return allocations

        return eventually(listed, 60)

    def leader(self):
        def elected():
            leaders = [
                server
                for server in self.servers
                if server.is_running
                and self.call("/v1/agent/self", agent=server)["stats"]["nomad"]["leader"] == "true"
            ]
            return len(leaders) == 1 and leaders[0]

        return eventually(elected, 60)

    def hand_lead_to(self, server):
        (heir,) = [
            peer
            for peer in self.call("/v1/operator/raft/configuration")["Servers"]
            if peer["Node"] == f"{server.name}.global"
        ]

        def handed_over():  # Raft may pick another, or refuse while an election is under way
            if self.leader() is not server:
                self.call(f"/v1/operator/raft/transfer-leadership?id={heir['ID']}", {}, "PUT")
            return self.leader() is server

        eventually(handed_over, 60)

    def metrics(self, agent):
        return Samples(self.request("/v1/metrics?format=prometheus", agent=agent))

    def _make_certificates(self):
        authority = trustme.CA()
        issued = authority.issue_cert(SERVER_NAME, "client.global.nomad", "127.0.0.1")
        self.ca_file, self.cert_file, self.key_file = (
            self.folder / f"{name}.pem" for name in ("ca", "cert", "key")
        )
        self.ca_file.write_bytes(authority.cert_pem.bytes())
        self.cert_file.write_bytes(issued.cert_chain_pems[0].bytes())
        self.key_file.write_bytes(issued.private_key_pem.bytes())
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.cert_file, self.key_file)
        files = {name: str(getattr(self, name)) for name in ("ca_file", "cert_file", "key_file")}
        return {"tls": {"http": True, "rpc": True, "verify_https_client": True} | files}, context
