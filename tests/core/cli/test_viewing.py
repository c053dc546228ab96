"""`top`, `job` and `tail`, against the real `web` sink with the demo's recording on its board."""

import json
import math
import os
import socket
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobbus.cli import main
from jobbus.cli.demo import RECORDING, open_web_sink, playing
from jobbus.cli.sources import direct, finding
from jobbus.config.convert import convert_struct
from jobbus.config.document import Item
from jobbus.plugin import Address, Url
from tests.support.certificates import Authority
from tests.support.fake_slurm import RECORDINGS, FakeSlurm
from tests.support.rig import registry_with

NO_JOBS = {"now": 1, "total": 0}


@pytest.fixture(scope="module")
def web():
    registry = registry_with()
    with closing(open_web_sink(registry, Address("127.0.0.1", 0))) as sink:
        with playing(registry, sink.live, math.inf) as player:
            player.join()
        yield sink


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield Url(f"http://127.0.0.1:{held.getsockname()[1]}")


@pytest.fixture
def jobbus(tmp_path, monkeypatch, closed_port):
    """The defaults lead to a file and a port of the test's own."""
    monkeypatch.setattr(finding, "CLIENT_FILE", tmp_path / "client.yaml")
    monkeypatch.setattr(finding, "LOOPBACK", closed_port)

    def run(line, status=0, **env):
        unset = dict.fromkeys(["JOBBUS_URL", "JOBBUS_TOKEN_FILE", "NOMAD_ADDR", "FORCE_COLOR"])
        env = unset | {"PATH": str(tmp_path / "bin")} | env
        result = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def ask(jobbus, web):
    return lambda line, status=0: jobbus(line, status, JOBBUS_URL=web.url)


def first_words(text):
    return [line.split()[0] for line in text.splitlines()[1:]]


def test_the_demo_shows_each_flag_and_says_what_it_is(ask):
    result = ask("top")
    rows = {line.split()[1]: line for line in result.stdout.splitlines()}
    assert rows["pretrain"].endswith("will be cut off")
    assert "stalled 1m" in rows["diffusion"]
    assert rows["notebook"].endswith("1 idle GPU")
    assert rows["assemble"].endswith("near its memory limit")
    assert "failed (exit 3)" in rows["convert"]
    assert result.stdout.isascii()
    assert "A recording of a real Slurm run, which has ended. Its GPUs were a stand-in" in (
        result.stderr
    )
    assert RECORDING.stat().st_size < 300_000


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("-u alice -s RUNNING --sort id", ["1", "3"]),
        ("--flag stalled,idle_gpus --flag will_be_cut_off --sort id -r", ["4", "3", "1"]),
        ("-q gpu,cpu --sort memory -r -n1", ["5"]),
        ("-q cpu", []),
        ("--cluster other", []),
    ],
)
def test_top_filters_and_sorts(ask, options, ids):
    assert first_words(ask(f"top {options}").stdout) == ids
    assert [it["id"] for it in json.loads(ask(f"top --json {options}").stdout)["jobs"]] == ids


@pytest.mark.parametrize(
    ("job_id", "phrases"),
    [
        ("1", ["of 2,000", "after its time limit", "gpu01 #0:", "of 400 MiB"]),
        ("5", ["Message    shard ", "before its time limit"]),
        ("4", ["0% busy, idle for"]),
        ("6", ["completed", "at its peak", "Next time  ask for 1 CPU (not 8)"]),
    ],
)
def test_job_tells_all_about_one(ask, job_id, phrases):
    shown = ask(f"job {job_id}").stdout
    assert [it for it in phrases if it not in shown] == [], shown
    assert json.loads(ask(f"job {job_id} --json").stdout)["job"]["id"] == job_id


def test_tail_filters_before_it_takes_the_last_lines(ask):
    def events(options):
        lines = ask(f"tail --once --json {options}").stdout.splitlines()
        return [(it["type"], it["fields"]["job_id"]) for it in map(json.loads, lines)]

    assert events("-n1 -u alice -q gpu -t *stall*") == [("job_stalled", "3")]
    assert events("-n2 -j 8 -t job_ended") == [("job_ended", "8_2"), ("job_ended", "8_3")]
    assert events("-n0") == events("--cluster other") == events("-u carol") == []
    assert "7 convert bob  failed, exit 3, ran " in ask("tail --once -j7 -t job_ended").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("job ns/no?such", 1, "no job ns/no?such is known"),
        ("top -s busy", 2, "'busy' is not one of 'pending', 'running'"),
        ("top -u ,", 2, "it is empty"),
        ("tail --url head:9782", 2, "expected http://host:port"),
    ],
)
def test_a_mistake_is_named(ask, line, status, message):
    result = ask(line, status)
    assert message in result.stderr
    assert not result.stdout


def test_the_option_beats_the_variable_the_file_and_loopback(jobbus, http_stub, monkeypatch):
    option, variable, file, loopback = (
        http_stub(lambda request, name=name: request.reply(NO_JOBS | {"note": name})).url
        for name in ("option", "variable", "file", "loopback")
    )
    monkeypatch.setattr(finding, "LOOPBACK", Url(loopback))
    assert jobbus("top").stderr == "loopback\n"
    finding.CLIENT_FILE.write_text(f"url: {file}")
    assert jobbus("top").stderr == "file\n"
    assert jobbus("top", JOBBUS_URL=variable).stderr == "variable\n"
    assert jobbus(f"top --url {option}", JOBBUS_URL=variable).stderr == "option\n"


def test_the_files_token_and_ca_are_for_its_own_url(jobbus, http_stub, open_plugin, web, tmp_path):
    authority, token = Authority(tmp_path), tmp_path / "token"
    token.write_text("sesame\n")
    settings = {"listen": "127.0.0.1:0", "tls": authority.issue(), "auth": {"token": "sesame"}}
    parsed = convert_struct(Item.of(settings, "", ""), web.settings_type())
    guarded = open_plugin(type(web), listen=parsed.listen, tls=parsed.tls, auth=parsed.auth).plugin
    site = f"url: {guarded.url}\ntls: {{ca_file: {authority.file}}}\n"
    finding.CLIENT_FILE.write_text(site)
    refusal = jobbus("top", 1).stderr
    assert "gave 401" in refusal
    assert "--token-file" in refusal
    jobbus(f"top --token-file {token}")
    finding.CLIENT_FILE.write_text(f"{site}token_file: {token}")
    jobbus(f"top --url {guarded.url}/")
    other = http_stub(lambda request: request.reply(NO_JOBS))
    jobbus(f"top --url {other.url}")
    assert {request.headers["Authorization"] for request in other.requests} == {None}


def test_a_mistake_in_the_file_is_named_and_can_be_got_round(jobbus, web):
    finding.CLIENT_FILE.write_text("ulr: http://127.0.0.1:1")
    assert "client.yaml:1: ulr: unknown setting; did you mean `url`?" in jobbus("top", 2).stderr
    jobbus(f"top --url {web.url}")


@pytest.mark.parametrize("command", ["top", "job 1", "tail"])
def test_a_named_daemon_that_is_silent_is_an_error(jobbus, closed_port, tmp_path, command):
    FakeSlurm(tmp_path)
    assert "Connection refused" in jobbus(f"{command} --url {closed_port}", 1).stderr


def test_an_empty_table_names_a_failing_collector(jobbus, http_stub):
    slurm = {"role": "collector", "name": "slurm", "cluster": "lab", "error": "it is down"}
    node = {"cluster": "lab", "node": "head", "up": True, "plugins": [slurm]}
    stub = http_stub(lambda request: request.reply(NO_JOBS | {"nodes": [node]}))
    assert "slurm on head is failing: it is down" in jobbus(f"top --url {stub.url}").stderr


def test_with_no_daemon_and_no_scheduler_it_says_what_it_tried(jobbus, closed_port):
    assert "none has its command on PATH" in jobbus("top", 1).stderr
    assert f"no daemon answers at {closed_port}" in jobbus("tail", 1).stderr


def test_with_no_daemon_it_asks_once_and_shows_only_ones_own(jobbus, tmp_path, monkeypatch):
    slurm, calls = FakeSlurm(tmp_path), tmp_path / "calls"
    slurm.script(
        "squeue",
        f"[ $1 = --steps ] || echo $SQUEUE_USERS >>{calls}; cat {RECORDINGS}/24.11/jobs.json",
    )
    monkeypatch.setattr(direct, "account_name", lambda uid: "bob")
    path = f"{slurm.folder}:{os.defpath}"
    result = jobbus("top --json", PATH=path)
    assert {it["user"] for it in json.loads(result.stdout)["jobs"]} == {"bob"}
    assert result.stderr.startswith("No daemon")
    assert calls.read_text() == "bob\n"


def test_with_no_daemon_a_failed_poll_is_not_an_empty_table(jobbus, tmp_path):
    slurm = FakeSlurm(tmp_path)
    slurm.script("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    result = jobbus("top", 1, PATH=f"{slurm.folder}:{os.defpath}")
    assert "Unable to contact slurm controller" in result.stderr
    assert not result.stdout
