import re
from collections import Counter

import msgspec
import pytest

from jobbus.config import ConfigError, DaemonSettings, load_config
from jobbus.model import (
    Family,
    ForeignFact,
    GroupUsage,
    JobEnded,
    JobMeters,
    Meter,
    Metrics,
    NodeUsage,
    Owner,
    Progress,
    job_fact_fields,
)
from jobbus.plugin import PluginError, Url
from jobbus.runtime.pseudonyms import Pseudonymizer
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.collectors.nomad import NomadCollector
from tests.plugins.collectors.nomad.fake import FakeNomad
from tests.support.jobs import job, queue
from tests.support.loops import Network
from tests.support.rig import registry_with

BOTH = ("job_names", "users")
NAMES = re.compile(r"alice|bob|carol|(?<!cons)train|multinode|sweep|encode|clip7|example|needs-gpu")


@pytest.fixture
def make_mask(tmp_path):
    def make(hide=BOTH, folder="state"):
        pseudonymizer = Pseudonymizer(
            DaemonSettings(state_dir=tmp_path / folder, hide=hide), keep_key=True
        )
        envelope = EnvelopeFactory("n1").stamp(queue(), "lab", "test", 9)
        return lambda event: (
            pseudonymizer.hide(msgspec.structs.replace(envelope, event=event), 0).event
        )

    return make


def ending(record):
    fields = job_fact_fields("lab", "nomad", record, "job_ended")
    return JobEnded(**fields, time=1, outcome="completed")


def meter(name, **fields):
    return Meter(name=name, source="report", done=1, total=4, time=0, **fields)


def test_every_series_stays_with_its_value_and_loses_its_names(
    make_rig, make_mask, http_stub, open_plugin
):
    nomad = open_plugin(NomadCollector, address=Url(http_stub(FakeNomad()).url)).collect_all()
    seats = Family("seats", "", ("user", "job_name"))
    meters = (meter("job", whole=True, message="alice's"), meter("train/a"), meter("train/b"))
    cgroup = GroupUsage(owner=Owner("slurm", "1"), path="alice/train", cpu_seconds=3)
    events = [
        *nomad,
        queue(job(1, work_dir="/home/alice"), job(2, user="bob", output_paths=("sweep.out",))),
        Progress((JobMeters(scheduler="slurm", job_id="1", meters=meters),)),
        NodeUsage(clock=1, groups=(cgroup,)),
        Metrics((seats.table({("alice", "bash"): 1, ("alice", "sh"): 2}),)),
    ]
    masked = list(map(make_mask(), events))
    config = "processors: {compat: {profiles: [nomad, slurm_exporter]}, lifecycle: {by: user}}"
    plain, hidden = (make_rig(config).tick(*each) for each in (events, masked))
    assert len(set(NAMES.findall(plain.text))) > 5
    assert not NAMES.findall(hidden.text + msgspec.json.encode(masked).decode())
    assert Counter((it.name, it.value) for it in hidden.all) == Counter(
        (it.name, it.value) for it in plain.all
    )
    assert hidden.value("jobbus_job_progress_ratio", job_id="1") == 0.25
    assert hidden.by("periodic_id", "nomad_nomad_job_summary_complete") == plain.by(
        "periodic_id", "nomad_nomad_job_summary_complete"
    )


def test_each_kind_is_hidden_alone(make_mask):
    given = queue(job("ml/train", uid=7))
    (no_user,), (no_name,) = (make_mask((kind,))(given).jobs for kind in reversed(BOTH))
    assert (no_user.id, no_user.name, no_user.uid) == ("ml/train", "train", None)
    assert re.fullmatch("user-[0-9a-f]{12}", no_user.user)
    assert (no_name.id, no_name.user, no_name.uid) == (f"ml/{no_name.name}", "alice", 7)
    assert re.fullmatch("job-[0-9a-f]{12}", no_name.name)


def test_a_fact_is_the_same_whether_it_was_made_before_hiding_or_after(make_mask):
    mask, record = make_mask(), job("ml/train/dispatch-clip7-1-ab")
    (hidden,) = mask(queue(record)).jobs
    assert mask(ending(record)) == ending(hidden) == mask(ending(hidden))
    fields = msgspec.structs.asdict(ending(record))
    foreign = mask(ForeignFact(id=fields["id"], cluster="lab", time=1, fields=fields))
    assert (foreign.id, foreign.fields["user"]) == (ending(hidden).id, hidden.user)


def test_pseudonyms_last_as_long_as_the_key(make_mask, tmp_path):
    first, again, elsewhere = (make_mask(folder=it)(queue(job(1))) for it in "aab")
    assert first == again != elsewhere
    assert (tmp_path / "a" / "hide.key").stat().st_mode & 0o777 == 0o600
    (tmp_path / "a" / "hide.key").write_text("short")
    with pytest.raises(PluginError, match="too short"):
        make_mask(folder="a")


@pytest.mark.parametrize(("name", "remaining"), [("train", True), ("wrap", False)])
def test_history_is_learnt_under_a_pseudonym_unless_the_name_is_generic(
    rig, make_mask, name, remaining
):
    mask = make_mask()
    rig.tick(queue())
    earlier = [job(it, "completed", name=name, start_time=rig.now - 900) for it in (1, 2)]
    rig.tick(mask(queue(*earlier)))
    page = rig.tick(mask(queue(job(3, name=name), job(4, name=name, user="bob"))))
    assert page.by("job_id", "jobbus_job_remaining_seconds").keys() == (
        {"3"} if remaining else set()
    )


def test_a_hub_hides_what_its_agents_send(tmp_path, cleanup, caplog):
    network = Network(tmp_path, cleanup, caplog)
    hub = network.hub(rest="hide: [job_names, users]")
    poller = network.agent("poller", hub)
    poller.publish(queue(job("ml/train")), source="nomad")
    poller.publish(ending(job("ml/sweep")))
    network.until(lambda: hub.facts() and hub.page().select("jobbus_job_info"))
    assert not NAMES.findall(f"{hub.page().text}{hub.journal.facts_after(0, -1)}")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("hide: users\nprocessors: {cardinality: {jobs: {users: a*}}}", "`jobs.users` needs real"),
        ("hide: job_names\nprocessors: {progress: {resumable: a*}}", "`resumable` needs real"),
        ("hide: users\nbus: {connect: 'tcp://127.0.0.1:1'}", "needs the `hide_key_file`"),
        ("hide: users\nsinks: {web: {user_header: X-User}}", "`user_header` needs real"),
        ("hide_key_file: k", "hides nothing"),
    ],
)
def test_what_hiding_would_defeat_is_refused(tmp_path, text, problem):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=problem):
        load_config(tmp_path / "c.yaml", registry_with())
