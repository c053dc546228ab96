from collections import OrderedDict

import pytest

from jobbus.config import ConfigError, load_config
from jobbus.plugin import Secret, secrets
from jobbus.plugin.secrets import redact
from tests.support.rig import registry_with


@pytest.mark.parametrize(
    "text",
    [
        "collectors: {slurm: {url: 'https://me:hush@127.0.0.1'}}",
        "collectors: {slurm: {url: 'https://me:hush/x@127.0.0.1'}}",
        "collectors: {nomad: {address: 'me:hush@127.0.0.1:4646'}}",
        "collectors: {argo: {server: 'https://127.0.0.1/?token=hush'}}",
        "collectors: {nomad: {token:hush}}",
        "collectors:\n  nomad:\n    token:hush",
        "collectors: {nomad: {tokn: hush}}",
        "collectors: {nomad: {token: *hush}}",
        "collectors: {nomad: {token: !hush }}",
        "collectors: {nomad: {token: '${VAR:=hush}'}}",
        "collectors: {nomad: {interval: '${A_TOKEN}'}}",
        "collectors: {slurm: {env: SLURM_JWT=hush}}",
        "sinks: {statsd: {address: 'tcp://me:hush@127.0.0.1:1'}}",
        "sinks: {prometheus: {listen: 'me:hush@127.0.0.1:1'}}",
        "sinks: {prometheus: {auth: hush}}",
        "sinks: {prometheus: {tls: {cert_file: '-----BEGIN PRIVATE KEY-----hush'}}}",
        "bus: {connect: 'tcp://me:hush@127.0.0.1:1'}",
        "bus: {key_file: jobbus-secret-hush}",
    ],
)
def test_a_mistake_in_the_file_does_not_show_its_secret(tmp_path, monkeypatch, text):
    monkeypatch.setenv("A_TOKEN", "hush\\from the environment")
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_config(tmp_path / "c.yaml", registry_with())
    assert "hush" not in str(caught.value)


@pytest.fixture
def only_new_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", OrderedDict())


@pytest.mark.usefixtures("only_new_secrets")
def test_a_short_secret_is_taken_out_but_not_out_of_other_words():
    Secret("pw"), Secret("secret")
    assert (
        redact("pw: refused 'pw' in pwd, secret") == "<secret>: refused '<secret>' in pwd, <secret>"
    )


@pytest.mark.usefixtures("only_new_secrets")
def test_a_long_secret_is_taken_out_though_a_message_has_cut_it():
    token = Secret("".join(f"{it:x}" for it in range(4096, 4500)))
    said = f"bad {token[:200]}... and ...{token[-90:]} at https://me:{'x' * 600}@host"
    assert redact(said) == "bad <secret>... and ...<secret> at https://<secret>@host"
