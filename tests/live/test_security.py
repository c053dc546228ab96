"""A real Prometheus and curl, against listeners with TLS."""

import subprocess

from tests.live.prometheus import Prometheus
from tests.support.certificates import Authority
from tests.support.waiting import eventually

TOKEN, NEXT_TOKEN = "first-0123456789abcdef", "second-0123456789abcdef"
CONFIG = """
state_dir: state
collectors:
  reports:
    socket: null
    listen: 0.0.0.0:9783
    token_file: token
    tls: {cert_file: server.pem, key_file: server.key}
    interval: 200ms
    ttl: 1m
sinks:
  prometheus:
    listen: 0.0.0.0:9780
    tls: {cert_file: server.pem, key_file: server.key, client_ca_file: clients.pem}
    auth: {token_file: token}
  open: {type: prometheus, listen: "0.0.0.0:9790"}
  clear: {type: prometheus, listen: "0.0.0.0:9791", auth: {user: ops, password_file: token}}
"""


def test_prometheus_scrapes_over_mutual_tls_through_a_renewal(make_sandbox):
    sandbox = make_sandbox()
    folder = sandbox.folder
    Authority(folder).issue()
    Authority(folder, "clients").issue("client")
    for name in ("token", "scrape-token"):
        (folder / name).write_text(TOKEN)
    daemon = sandbox.start_jobbus(CONFIG)
    prometheus = Prometheus(
        sandbox,
        "https://127.0.0.1:9780",
        scheme="https",
        authorization={"credentials_file": "scrape-token"},
        tls_config={"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"},
    )

    def status(url, *options):
        command = [
            "curl",
            "-q",
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            "ca.pem",
            "-w",
            "%{http_code}",
        ]
        done = subprocess.run([*command, *options, url], cwd=folder, stdout=subprocess.PIPE)
        return int(done.stdout[-3:])

    bearer = ("-H", f"Authorization: Bearer {TOKEN}")
    assert status("https://127.0.0.1:9783/v1/progress/slurm/7", "-d", '{"done": 3}', *bearer) == 200
    eventually(lambda: prometheus.value("jobbus_job_meter_done") == 3)
    assert status("https://127.0.0.1:9780/metrics", *bearer) == 403
    assert (
        status("https://127.0.0.1:9780/metrics", "-E", "client.pem", "--key", "client.key") == 401
    )
    assert status("https://127.0.0.1:9780/readyz") == 200
    assert status("http://127.0.0.1:9791/metrics", "-u", f"ops:{TOKEN}") == 200

    (folder / "token").write_text(NEXT_TOKEN)
    eventually(lambda: prometheus.value("up") == 0)
    Authority(folder).issue()
    (folder / "scrape-token").write_text(NEXT_TOKEN)
    eventually(lambda: prometheus.value("up") == 1)

    assert [line.split(": ", 1)[1] for line in sorted_warnings(daemon.log)] == [
        "0.0.0.0:9790 shows what is public to anyone who can reach it: set `auth`",
        "0.0.0.0:9791 takes tokens and passwords unencrypted: set `tls`",
    ]
    assert "0123456789abcdef" not in daemon.log


def sorted_warnings(log):
    about_listeners = [it for it in log.splitlines() if "WARNING" in it and "0.0.0.0" in it]
    return sorted(about_listeners, key=lambda line: line.split(": ", 1)[1])
