"""The real process, among servers and plugins that quote its secrets."""

import gzip
import json
import os

from tests.support import third_party
from tests.support.fake_slurm import FakeSlurm
from tests.support.waiting import eventually

CARELESS = """
from jobbus.plugin import *

class Keyed(CollectorSettings, frozen=True, kw_only=True):
    token: Secret

class KeyedStage(ProcessorSettings, frozen=True, kw_only=True):
    tokens: dict[str, tuple[Secret, ...]]

class Careless(Collector):
    settings: Keyed
    def collect(self):
        self.context.log.warning("asking https://me:%s@127.0.0.1", "hush-" + "in-a-url")
        raise KeyError(f"with {self.settings.token}")

class Stage(Processor):
    settings: KeyedStage
    def process(self, tick):
        return []

@hookimpl
def register_plugins(register):
    register("careless", Careless)
    register("stage", Stage)
"""


def test_no_secret_gets_out_though_servers_and_plugins_quote_them(
    tmp_path, start_daemon, http_stub
):
    def quote(request):
        """With the status for success too, where a reply's own list of errors is shown."""
        said = " ".join(value for value in request.headers.values() if "hush" in value)
        request.reply({"errors": [{"error": said}]}, 200 if "slurm" in request.route else 403)

    server, slurm = http_stub(quote), FakeSlurm(tmp_path)
    slurm.script("squeue", 'echo "refused $SLURM_JWT" >&2; exit 1')
    (tmp_path / "jwt").write_text("SLURM_JWT=hush-in-a-file\n")
    login = {"command": "false", "apiVersion": "v1", "args": ["--client-secret=hush-argument"]}
    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server.url}}],
        "users": [{"name": "it", "user": {"exec": login}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    collectors = {
        "slurm": "bin_dir: bin, env: {SLURM_JWT: hush-for-squeue}",
        "rest": f"type: slurm, url: '{server.url}', token_file: jwt, api_version: v0.0.42",
        "nomad": f"address: '{server.url}'",
        "argo": f"server: '{server.url}', token: hush-for-argo",
        "kube": "type: argo, kubeconfig: kubeconfig",
        "reports": "socket: null, listen: '127.0.0.1:0', token: hush-short",
        "careless": "token: hush-for-a-plugin",
    }
    listed = "".join(f"  {name}: {{cluster: {name}, {it}}}\n" for name, it in collectors.items())
    daemon = start_daemon(
        f"collectors:\n{listed}"
        "processors: {stage: {tokens: {a: hush, b: [hush]}}}\n"
        "sinks:\n  record:\n  json: {path: out.jsonl, snapshots: true}\n"
        "  prometheus: {listen: '127.0.0.1:0', auth: {token_file: '${SCRAPE_TOKEN}'}}",
        env=third_party.install(tmp_path, careless=CARELESS)
        | {"NOMAD_TOKEN": "hush-for-nomad", "SCRAPE_TOKEN": "hush-as-a-path"},
    )
    names = [*(f"collector.{name}" for name in collectors), "sink.prometheus"]
    eventually(lambda: all(f"ERROR jobbus.{name}:" in daemon.log for name in names))
    assert daemon.stop() == 0
    assert sum("hush" in str(request.headers) for request in server.requests) >= 3
    (reel,) = (tmp_path / "recordings").iterdir()
    recorded = os.fsdecode(gzip.decompress(reel.read_bytes().partition(b"\n")[2]))
    for output in (daemon.log, (tmp_path / "out.jsonl").read_text(), recorded):
        assert "refused <secret>" in output
        assert "hush" not in output
