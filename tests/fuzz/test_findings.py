"""Inputs that once broke a parser, and what they give now."""

import base64
import gzip
import json
import math

import msgspec
import pytest

from jobbus.config import ConfigError, config_from_section, load_config
from jobbus.model import Job
from jobbus.plugin import Address, Duration, Url
from jobbus.plugin.recording import FIRST_LINE
from jobbus.storage.recording import DamageError, TickRecord, encode_record, read_records
from jobbus_plugins.collectors.argo import steps
from jobbus_plugins.collectors.argo.schema import WorkflowStatus
from jobbus_plugins.collectors.cgroup.figures import GroupFigures
from jobbus_plugins.collectors.cgroup.files import Hierarchies
from jobbus_plugins.collectors.slurm.jobs import JobReader
from jobbus_plugins.collectors.slurm.output import OutputFiles
from jobbus_plugins.collectors.slurm.shares import read_shares
from jobbus_plugins.common import slurm_notation as notation
from tests.fuzz.job_targets import scan
from tests.fuzz.target import as_file
from tests.support.rig import registry_with
from tests.support.workflows import step


def sent(value):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value))


@pytest.mark.parametrize(
    ("parse", "at_the_limit", "past_it", "said"),
    [
        (notation.expand_hosts, "n" * 253 + "[9-10]", "n" * 254 + "[9-10]", "255 characters"),
        (notation.parse_gpus, "gpu:512K,gpu:a:512K", "gpu:512K,gpu:a:513K", "1048576 GPUs"),
        (notation.parse_gpus, "gpu(IDX:0-255)", "gpu(IDX:0-255,0-255)", "each once"),
        (notation.parse_gpus, "gpu(IDX:0-254),gpu(IDX:255)", "gpu(IDX:0-255),gpu(IDX:0)", "256"),
    ],
    ids=["long name", "GPUs in all", "overlapping indexes", "indexes in all"],
)
def test_parts_that_are_each_within_a_limit_cannot_add_up_past_it(
    parse, at_the_limit, past_it, said
):
    assert parse(at_the_limit)
    with pytest.raises(ValueError, match=said):
        parse(past_it)


def test_a_number_of_over_64_bits_in_a_job_is_unknown():
    reply = json.dumps({"jobs": [{"job_id": 7, "job_state": "PENDING", "cpus": 2**64}]})
    (job,) = JobReader().read([reply.encode()], pytest.fail)
    assert (job.id, job.cpus) == ("7", None)


@pytest.mark.parametrize(
    "output",
    [
        "Epoch 1/999999999\n1/999999999999 - 1s 1ms/step\n",
        "Epoch 0/999999998 ━ 1/999999999999 0:00:01 • \n",
    ],
)
def test_a_bar_of_over_64_bits_can_be_sent(output):
    (meter,) = sent(scan([output.encode()]).meters())
    assert (meter["done"], meter["total"]) == (1, pytest.approx(1e21))


@pytest.mark.parametrize("other", [b"parameter=a", b"#jobbus meter=a message=saving"])
def test_a_meters_name_on_another_line_does_not_hide_the_whole_jobs(other):
    output = b"#argo progress=1/4\n%s\n#jobbus progress=2/9 meter=a\n" % other
    assert {it.name: it.done for it in scan([output]).meters()} == {"job": 1, "a": 2}


def test_steps_that_add_up_to_over_64_bits_can_be_sent():
    nodes = {str(n): step(str(n), progress=f"1/{10**18 - 1}") for n in range(20)}
    packed = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    meter = steps.whole_meter("", steps.read_nodes(WorkflowStatus(compressed_nodes=packed)), "", 0)
    assert sent(meter)["total"] == 2e19


def test_a_cgroups_sum_of_over_64_bits_is_unknown():
    content = b"8:0 rbytes=N wbytes=1\n8:1 rbytes=N wbytes=2\nanon N\nshmem N\n"
    figures = GroupFigures(Hierarchies("v2"), lambda path: content.replace(b"N", b"9" * 19))
    assert figures.io_bytes("job") == (None, 3)
    assert figures.memory("job").unreclaimable_bytes is None


def test_half_a_surrogate_pair_costs_only_its_share():
    rows = [{"name": it, "type": [], "fairshare": {"level": math.inf}} for it in ("a", "\ud800")]
    errors = []
    found = read_shares([json.dumps({"shares": {"shares": rows}}).encode()], errors.append)
    assert ([it.account for it in found.shares], len(errors)) == (["a"], 1)


@pytest.mark.parametrize("pattern", ["/a\0b", "/%x", "/" + "a" * 4096], ids=len)
def test_a_path_that_no_file_can_have_is_no_stream(pattern):
    job = Job(id="1", state="running", name="\0", output_paths=(pattern, "/out"))
    assert [it.path for it in OutputFiles().streams(job)] == ["/out"]


@pytest.mark.parametrize(
    ("text", "spelt"),
    [("6912001s", "6912001s"), ("120m", "2h"), ("0.01ms", "0.00001s"), ("100", "100s")],
)
def test_a_duration_is_written_so_that_it_can_be_read(text, spelt):
    assert str(Duration.parse(text)) == spelt


@pytest.mark.parametrize("text", ["[[]:80", "[a b]:80"])
def test_brackets_hold_only_an_address(text):
    """The first was an empty host, which means every address."""
    with pytest.raises(ValueError, match="expected host:port"):
        Address.parse(text)
    assert Address.parse("[fe80::1%eth0]:80") == Address("fe80::1%eth0", 80)


def test_a_sockets_url_needs_a_name():
    with pytest.raises(ValueError, match="unix:///path"):
        Url.parse("unix:///")


def test_text_that_looks_like_a_masked_variable_stays_text():
    with as_file("cluster: \ue0007\ue001".encode()) as path:
        assert load_config(path, registry_with()).daemon.cluster == "\ue0007\ue001"


@pytest.mark.parametrize(
    "tick", [TickRecord(math.nan, 1), TickRecord(1, 1e300), TickRecord(1, 1, [(math.inf, 0)])]
)
def test_a_recorded_time_that_is_no_time_is_damage(tick):
    content = FIRST_LINE + gzip.compress(encode_record(tick))
    with as_file(content) as path, pytest.raises(DamageError, match="float"):
        list(read_records(path))


@pytest.mark.parametrize(
    ("settings", "said"),
    [(b"\x81\x01\x01", "unknown setting"), (b"\x91" * 500 + b"\x01", "30 levels")],
    ids=["a number as a key", "deep"],
)
def test_recorded_processors_that_no_file_could_give_are_refused(settings, said):
    section = {"lifecycle": msgspec.msgpack.decode(settings)}
    with pytest.raises(ConfigError, match=said):
        config_from_section(section, "recording", registry_with())
