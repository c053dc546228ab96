from pathlib import Path

import pytest

from jobbus.config import ConfigError, detect_config, load_config
from jobbus.plugin import Address, Collector, Duration
from tests.support.rig import registry_with

EXAMPLES = sorted((Path(__file__).parents[3] / "configs").glob("*.yaml"))


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "site.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, registry_with())

    return load


def settings(config, name):
    (entry,) = [entry for entry in config.entries if entry.name == name]
    return entry.settings


def test_every_example_is_valid():
    assert EXAMPLES
    for path in EXAMPLES:
        assert load_config(path, registry_with()).entries


def test_exactly_the_listed_collectors_run_beside_the_standard_processors(load):
    config = load("collectors:\n  host:\n  second: {type: slurm, cluster: beta, interval: 1m30s}")
    assert [entry.name for entry in config.of_role("collector")] == ["host", "second"]
    assert (settings(config, "second").cluster, settings(config, "second").interval) == ("beta", 90)
    assert {"lifecycle", "cardinality"} <= {entry.name for entry in config.of_role("processor")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "collectors:\n  slurm:\n    intervall: 3s",
            "3: collectors.slurm.intervall: unknown setting; did you mean `interval`?",
        ),
        ("sink: {}", "1: sink: unknown setting; did you mean `sinks`?"),
        ("collectors: {slrum: }", "1: collectors.slrum: unknown collector `slrum`; did you mean"),
        ("collectors: {json: }", "it belongs under `sinks`"),
        ("collectors: [slurm]", "1: collectors: expected `key: value` pairs, got a list"),
        ("collectors: {slurm: {collect: [job]}}", "collect[0]: 'job' is not a choice; did you"),
        ("collectors: {host: {interval: soon}}", "expected a duration such as 30s"),
        ("collectors: {host: {interval: 0}}", "must be above zero"),
        ("\nmax_facts: many", "2: max_facts: expected a whole number, got 'many'"),
        ("max_facts: 0", "1: max_facts: Expected `int` >= 1"),
        ("sinks: {prometheus: {listen: ':9780'}}", "name the host"),
        ("sinks: {statsd: {prefix: 'a|b'}}", "prefix: Expected `str` matching regex"),
        ("sinks: {statsd: {max_rate: 1}}", "max_rate: Expected `int` >= 100"),
        ("cluster: a\ncluster: b", "2: cluster: already set on line 1"),
        ("sinks:\n\tjson:", "indent with spaces"),
        ("```yaml\ncluster: a\n```", "take out the lines of ```"),
        ("%YAML 1.3\n---\ncluster: a", "not valid YAML"),
        ('cluster: "\\U99999999"', "not valid YAML"),
        ('cluster: "a\\ud800"', "1: cluster: an escape or a variable"),
        ("max_facts: 99999999999999999999", "at most 1e+15"),
        ("collectors: {slurm: {ttl: 1s}}", "`ttl` must be longer than `interval`"),
        ("collectors: {slurm: {collect: []}}", "`collect` is empty"),
        ("collectors:\n  slurm:\n  b: {type: slurm}", "3: collectors.b: `slurm` already collects"),
        (
            "processors: {cardinality: {overrides: {a: {drop_labels: cluster}}}}",
            "cannot be dropped",
        ),
        ("bus: {listen: 'tcp://0.0.0.0:9781'}", "not on loopback, so it needs keys"),
        ("bus: {connect: 'tcp://hub:9781', key_file: k}", "`hub_key` must give"),
        ("bus: {listen: 'tcp://0.0.0.0:9781', key_file: k}", "needs an `allow_file`"),
        ("bus: {connect: [hub]}", "expected tcp://host:port"),
        (f"bus: {{hub_key: jobbus-secret-{'0' * 64}}}", "this is a secret key"),
        ("cluster:\xa0a\nnode: b", "line 1 has a no-break space"),
        ("sinks: {json: {include: [*_total]}}", "needs quotes"),
        ("cluster: ${NOT_SET_ANYWHERE}", "1: cluster: the environment has no NOT_SET_ANYWHERE"),
        ("cluster: ${OPEN", "no closing brace"),
        (b"\ncluster: caf\xe9", "2: not UTF-8 text"),
        ("cluster: a".encode("utf-16"), "not UTF-8 text"),
        pytest.param("#" * 300_000, "larger than the limit of 256 KiB", id="large"),
        pytest.param("a: " + "[" * 2000, "1: over the limit of 30 levels", id="deep"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "over the limit",
            id="aliases",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(load, content, message):
    with pytest.raises(ConfigError, match=r"site\.yaml:") as caught:
        load(content)
    assert message in str(caught.value)


def test_variables_fill_values_and_cannot_change_the_structure(load, monkeypatch):
    monkeypatch.setenv("SITE", "a}, b: [#")
    monkeypatch.setenv("EMPTY", "")
    config = load(
        "{cluster: ${SITE}, node: '$${x}${EMPTY:-n1}', max_facts: ${EMPTY},"
        " sinks: {prometheus: {listen: 127.0.0.1:${PORT_NOT_SET:-81}}}}"
    )
    assert (config.daemon.cluster, config.daemon.node) == ("a}, b: [#", "${x}n1")
    assert config.daemon.max_facts == load("").daemon.max_facts
    assert settings(config, "prometheus").listen == Address("127.0.0.1", 81)


@pytest.mark.parametrize("name", ["007", "no", "1.10", "12:30:00", "2026-01-01"])
def test_text_keeps_its_spelling(load, name):
    assert load(f"cluster: {name}").daemon.cluster == name


def test_a_file_saved_on_windows_reads_the_same(load):
    clean = "cluster: é\nsinks:\n  json:\n    path: out.jsonl\n"
    assert load(clean.replace("\n", "\r\n").encode("utf-8-sig")) == load(clean)


@pytest.mark.parametrize(
    ("written", "socket"), [("null", None), ("~", None), ("", Path("/run/jobbus/reports.sock"))]
)
def test_null_turns_off_what_an_empty_value_leaves_on(load, written, socket):
    config = load(f"collectors: {{reports: {{listen: 1, token: t, socket: {written} }}}}")
    assert settings(config, "reports").socket == socket


def test_anchors_and_merges_share_settings(load):
    config = load("collectors:\n  host: &s {interval: 5}\n  b: {<<: *s, type: slurm, timeout: 2}")
    assert (settings(config, "b").interval, settings(config, "b").timeout) == (5, 2)


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1h 30m", 5400), ("2.5", 2.5)])
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds


def test_sinks_select_by_name_and_cluster(load):
    config = load("sinks: {json: {include: {clusters: a*}, exclude: [job_started]}}")
    takes = settings(config, "json").takes
    assert takes("job_ended", "alpha")
    assert not takes("job_ended", "beta")
    assert not takes("job_started", "alpha")


def test_a_plugin_that_exits_while_it_detects_is_left_out(caplog):
    class Quitter(Collector):
        @classmethod
        def detect(cls):
            raise SystemExit(3)

        def collect(self):
            yield from ()

    names = [entry.name for entry in detect_config(registry_with({"quitter": Quitter})).entries]
    assert "host" in names
    assert "quitter" not in names
    assert "not using the quitter collector: SystemExit: 3" in caplog.text
