import json

import pytest
from msgspec.structs import replace

from jobbus.model import SchedulerStats
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.statistics import parse_sdiag, read_diag
from tests.support.fake_slurm import RECORDINGS

SDIAG_22_05 = SchedulerStats(
    scheduler="slurm",
    threads=3,
    agent_queue_size=0,
    accounting_queue_size=0,
    last_cycle=0.000105,
    mean_cycle=0.004204,
    cycles_per_minute=6,
    backfill_last_cycle=0.000633,
    backfill_mean_cycle=0.001284,
    backfill_mean_depth=4,
    backfilled_since_start=7,
    backfilled_since_reset=7,
    backfilled_heterogeneous=2,
)


def sdiag(release):
    return (RECORDINGS / release / "sdiag.txt").read_text()


def diag(release, **changes):
    reply = json.loads((RECORDINGS / release / "diag.json").read_text())
    reply["statistics"] |= changes
    return json.dumps(reply).encode()


def test_the_text_is_read_by_section_and_in_seconds():
    assert parse_sdiag(sdiag("22.05")) == SDIAG_22_05


def test_figures_that_are_alike_on_a_quiet_cluster_are_kept_apart():
    text = (
        sdiag("22.05")
        .replace("Agent queue size:     0", "Agent queue size:     11")
        .replace("DBD Agent queue size: 0", "DBD Agent queue size: 12")
        .replace("cycle start): 7", "cycle start): 5")
        .replace("stats\n", "stats (WARNING: data obtained in the middle of backfilling.)\n")
    )
    assert parse_sdiag(text) == replace(
        SDIAG_22_05, agent_queue_size=11, accounting_queue_size=12, backfilled_since_reset=5
    )


def test_the_json_and_the_text_of_one_moment_agree():
    assert read_diag(diag("26.05")) == parse_sdiag(sdiag("26.05"))


def test_the_json_of_22_05_has_plain_numbers():
    statistics = read_diag(diag("22.05"))
    assert (statistics.mean_cycle, statistics.cycles_per_minute) == (0.005299, 10)


def test_a_mean_of_no_cycles_is_unknown():
    fresh = {"schedule_cycle_total": 0, "bf_cycle_counter": 0, "req_time": 60, "req_time_start": 0}
    assert read_diag(diag("24.11", **fresh)) == replace(
        read_diag(diag("24.11")),
        mean_cycle=None,
        cycles_per_minute=None,
        backfill_mean_cycle=None,
        backfill_mean_depth=None,
    )


@pytest.mark.parametrize("reply", ["", "{}", '{"statistics": {}}', "Usage: sdiag"])
def test_a_reply_with_no_figures_is_an_error(reply):
    with pytest.raises(PluginError):
        parse_sdiag(reply)
    with pytest.raises(PluginError):
        read_diag(reply.encode())
