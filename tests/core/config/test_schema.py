import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from jobbus.config import ConfigError, load_config
from tests.support.rig import registry_with
from tests.test_docs import configurations

CONFIGS = Path(__file__).parents[3] / "configs"
SCHEMA = json.loads((CONFIGS / "jobbus.schema.json").read_text())


def fits(text):
    return Draft7Validator(SCHEMA).is_valid(YAML(typ="safe").load(text))


@pytest.fixture
def loads(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "")

    def loads(text):
        (tmp_path / "c.yaml").write_text(text)
        try:
            return bool(load_config(tmp_path / "c.yaml", registry_with()))
        except ConfigError:
            return False

    return loads


@pytest.mark.parametrize("text", list(configurations()))
def test_every_sample_fits(text):
    Draft7Validator(SCHEMA).validate(YAML(typ="safe").load(text))


def test_the_files_within_the_kubernetes_manifests_fit():
    manifests = (YAML(typ="safe").load_all(it) for it in CONFIGS.glob("kubernetes/*.yaml"))
    maps = [it for objects in manifests for it in objects if it and it.get("kind") == "ConfigMap"]
    texts = [text for it in maps for name, text in it["data"].items() if name.endswith(".yaml")]
    assert texts
    assert all(map(fits, texts))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "collectors:\nsinks:\nbus:\nhide:",
        "collectors: {host: , slurm: {interval: , tls: , collect: jobs}}",
        "collectors: {beta: {type: slurm, env: {A: 1}}, host: {type: nomad, page_size: '5'}}",
        "collectors: {beta: {type: '${KIND:-host}'}, argo: {pods: yes, interval: 2.5}}",
        "collectors: {logs: {users: alice}, mine: {type: logs, users: self, ttl: 1h 30m}}",
        "max_facts: ${N:-5}\nhide: ['${WHAT:-users}']\nsinks:\n  prometheus:\n    auth: ${EMPTY}",
        "sinks: {statsd: {mode: '${M:-both}', refresh: '${S:-5}s', prefix: a.b}}",
        "sinks: {prometheus: {listen: 9780, include: {names: jobbus_*}}}",
        "cluster: 007\nbus: {connect: ['tcp://127.0.0.1:1', {address: 'tcp://127.0.0.1:2'}]}",
    ],
)
def test_what_jobbus_takes_fits(loads, text):
    assert loads(text)
    assert fits(text)


@pytest.mark.parametrize(
    "text",
    [
        "sink: {}",
        "hide: [user]",
        "max_facts: 0",
        "max_facts: many",
        "collectors: [slurm]",
        "collectors: {slrum: }",
        "collectors: {json: }",
        "collectors: {beta: {type: slrum}}",
        "collectors: {slurm: {intervall: 3s}}",
        "collectors: {slurm: {interval: 3 seconds}}",
        "collectors: {beta: {type: slurm, namespaces: [a]}}",
        "collectors: {slurm: {type: host, collect: [jobs]}}",
        "collectors: {argo: {pods: maybe}}",
        "processors: {cardinality: {overrides: {a: {max_serie: 1}}}}",
        "sinks: {statsd: {prefix: 'a|b'}}",
        "sinks: {prometheus: {listen: 'localhost'}}",
        "sinks: {prometheus: {tls: {key_file: k}}}",
    ],
)
def test_a_typo_does_not(loads, text):
    assert not loads(text)
    assert not fits(text)
