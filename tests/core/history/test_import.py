"""`jobbus import`, and the commands that show what it stored."""

import csv
import io
import json
import time
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner

from jobbus.cli import main
from jobbus.storage.history import History, Location
from jobbus_plugins.collectors.slurm.accounting import times
from tests.support.history import all_runs

LISTING = """\
JobID|User|Account|Partition|State|ExitCode|Submit|Start|End|Elapsed|AllocTRES|NodeList|MaxRSS|JobName
7|alice|ml|gpu|COMPLETED|0:0|2026-03-01T09:00:00|2026-03-01T10:00:07|2026-03-02T12:00:07|1-02:00:00|cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G|n[1-2]||a|b, "c"
7.batch||ml||COMPLETED|0:0|2026-03-01T10:00:07|2026-03-01T10:00:07|2026-03-02T12:00:07|1-02:00:00|cpu=2|n1|2048K|batch
8|bob|bio|cpu|NODE_FAIL|1:0|2026-03-13T09:00:00|2026-03-13T13:00:00|2026-03-13T14:00:00|01:00:00|cpu=2|n3||=1+1
8|bob|bio|cpu|FAILED|2:0|2026-03-13T14:00:05|2026-03-13T15:00:00|2026-03-13T18:00:00|02:00:00|cpu=2|n4||=1+1
9_[1-5,9]|bob|bio|cpu|CANCELLED by 1001|0:0|2026-03-14T09:00:00|None|2026-03-14T09:30:00|00:00:00||None assigned||é
10|bob|bio|cpu|PENDING|0:0|2026-03-14T09:00:00|Unknown|Unknown|00:00:00||None assigned||waits
"""  # noqa: E501
HEADER, *ROWS = (line.split("|", 13) for line in LISTING.splitlines())


@pytest.fixture(autouse=True)
def central_europe(monkeypatch):
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def jobbus(location, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def run(*arguments, listing=None, database=location, status=0):
        if listing is not None:
            (tmp_path / "saved").write_bytes(
                listing if type(listing) is bytes else listing.encode()
            )
            arguments += (tmp_path / "saved",)
        arguments += ("--database", database) if database else ()
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


def stored(location):
    with closing(History(location)) as history:
        return all_runs(history)


def totals(jobbus, *options, columns=("jobs", "cpu_hours", "gpu_hours")):
    rows = json.loads(jobbus("report", "--json", *options).stdout)["rows"]
    return {row["user"]: {it: row[it] for it in columns} for row in rows}


def saved_as(rows, separator=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, **options).writerows(rows)
    return file.getvalue()


def with_dates(form):
    def cell(text):
        return f"{datetime.fromisoformat(text):{form}}" if text.startswith("2026-") else text

    return [list(map(cell, row)) for row in [HEADER, *ROWS]]


def test_a_listing_gives_its_totals_and_a_second_import_changes_nothing(jobbus, location):
    assert "4 new, 0 changed" in jobbus("import", listing=LISTING).output
    assert totals(jobbus) == {
        "alice": {"jobs": 1, "cpu_hours": 104, "gpu_hours": 52},
        "bob": {"jobs": 7, "cpu_hours": 6, "gpu_hours": 0},
    }
    assert totals(jobbus, "--since", "2026-03-02", "--until", "2026-03-02T06:00") == {
        "alice": {"jobs": 0, "cpu_hours": 24, "gpu_hours": 12}
    }
    first = stored(location)
    assert (first[0].name, first[0].largest_rss_bytes) == ('a|b, "c"', 2 << 20)
    assert "0 new, 0 changed" in jobbus("import", listing=LISTING).output
    assert stored(location) == first


VARIANTS = {
    "columns reversed": lambda: "\n".join("|".join(it[::-1]) for it in [HEADER, *ROWS]),
    "sacct -p": lambda: LISTING.replace("\n", "|\n"),
    "from Windows": lambda: "\ufeff" + LISTING.replace("\n", "\r\n") + "\r\n",
    "joined to itself": lambda: LISTING * 2,
    "commas": lambda: saved_as([HEADER, *ROWS]),
    "all quoted": lambda: saved_as([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "tabs": lambda: saved_as(with_dates("%F %T"), "\t"),
    "German": lambda: saved_as(with_dates("%d.%m.%Y %T"), ";"),
    "British": lambda: saved_as(with_dates("%d/%m/%Y %T")),
    "American": lambda: saved_as(with_dates("%-m/%-d/%y %-I:%M:%S %p")),
    "Unix times": lambda: saved_as(with_dates("%s")),
    "in one column": lambda: saved_as([it] for it in LISTING.splitlines()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_as_people_save_it(jobbus, location, tmp_path, variant):
    clean = Location(str(tmp_path / "clean.sqlite"))
    jobbus("import", listing=LISTING, database=clean)
    jobbus("import", listing=VARIANTS[variant]())
    assert stored(location) == stored(clean)


@pytest.mark.parametrize(
    ("listing", "problem"),
    [
        (LISTING.replace("|End|", "|Finish|").replace("|User|", "|U|"), "no column User, End"),
        (LISTING.partition("\n")[2], "no column JobID"),
        ("", "no column JobID"),
        (LISTING.encode("utf-16"), "not text in UTF-8"),
        (
            saved_as(with_dates("%d/%m/%Y %T")[:2]),
            "'01/03/2026 09:00:00', on line 2, could be read",
        ),
    ],
    ids=["columns", "no header", "empty", "UTF-16", "dates"],
)
def test_a_file_that_cannot_be_read_is_named_and_stores_nothing(jobbus, listing, problem):
    assert problem in jobbus("import", listing=listing, status=1).stderr
    jobbus("history", status=1)


def test_dates_that_could_be_read_two_ways_are_read_as_told(jobbus, location):
    jobbus("import", "--dates", "dmy", listing=saved_as(with_dates("%d/%m/%Y %T")[:2]))
    assert stored(location)[0].start_time == datetime(2026, 3, 1, 10, 0, 7).timestamp()


def test_the_hour_that_comes_twice_is_told_by_the_elapsed_time(jobbus):
    listing = "JobID|User|State|Start|End|Elapsed|AllocTRES\n" + "\n".join(
        f"{it}|u{it}|COMPLETED|2026-10-25T01:30:00|2026-10-25T02:30:00|0{it}:00:00|cpu=1"
        for it in (1, 2)
    )
    jobbus("import", listing=listing)
    hours = totals(jobbus, "--until", "2026-10-25T01:00Z", columns=["jobs", "cpu_hours"])
    assert hours == {"u1": {"jobs": 1, "cpu_hours": 1}, "u2": {"jobs": 0, "cpu_hours": 1.5}}


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("NODE_FAIL", "NODE", "'NODE' is not a state"),
        ("2026-03-13T13:00:00", "2026-13-13T13:00:00", "month must be"),
        ("2026-03-13T13:00:00", "13.03.2026 13:00", "has lost its seconds"),
        ("2026-03-13T14:00:00", "2026-03-12T14:00:00", "before its start"),
        ("|n3||=1+1", "", "it has 11 fields, and the header has 14"),
        ("|n3|", "|n[3|", "n[3"),
        ("|cpu=2|n3", "||cpu=2|n3", "out of place"),
        ("bob|bio|cpu|NODE", "|bio|cpu|NODE", "it has no user"),
        ("cpu=2|n3", "cpu=two|n3", "'two' is not an amount"),
        ("|01:00:00|", "|09:00:00|", "longer than from its start to its end"),
    ],
)
def test_a_bad_row_is_reported_by_line_and_costs_no_other(jobbus, location, old, new, problem):
    result = jobbus("import", listing=LISTING.replace(old, new), status=1)
    assert "line 4: skipped: " in result.stderr
    assert problem in result.stderr
    assert "3 new, 0 changed, 1 skipped" in result.stdout
    assert len(stored(location)) == 3


def test_history_as_a_table_and_as_csv_in_which_a_name_is_no_formula(jobbus):
    jobbus("import", listing=LISTING.replace("é", "\x1b[2Jé"))
    table = jobbus("history").stdout
    assert [line.split()[0] for line in table.splitlines()] == ["JOB", "9_[1-5,9]", "8", "7"]
    assert "\x1b" not in table
    for command, column in [(["history"], "name"), (["report", "--by", "name"], "name")]:
        rows = csv.DictReader(io.StringIO(jobbus(*command, "--csv", "-n", 3).stdout))
        assert {'a|b, "c"', "'=1+1"} < {it[column] for it in rows}
    failed = json.loads(jobbus("history", "--json", "--outcome", "failed", "-u", "bob").stdout)
    assert [(it["id"], it["exit_code"], it["attempt"]) for it in failed["jobs"]] == [("8", 2, 1)]


def test_job_answers_for_an_imported_one_with_its_attempts(jobbus):
    jobbus("import", listing=LISTING)
    shown = " ".join(jobbus("job", 8).stdout.split())
    assert "ran 1h, on n3, requeued (node failed)" in shown
    assert "ran 2h, on n4, failed" in shown
    assert "no job 10 is known" in jobbus("job", 10, status=1).stderr


def test_hide_covers_imports(jobbus, location, tmp_path):
    (config := tmp_path / "hub.yaml").write_text(
        f"cluster: lab\nstate_dir: {tmp_path}/state\nhide: [users, job_names]\n"
        f"sinks: {{history: {{database: '{location}'}}}}"
    )
    jobbus("import", "-c", config, listing=LISTING, database=None)
    runs = stored(location)
    assert {it.cluster for it in runs} == {"lab"}
    assert len({it.user for it in runs}) == 2
    assert not [it for it in ("alice", "bob", "=1+1") if it in repr(runs)]
    assert "another `hide`" in jobbus("import", listing=LISTING, status=1).stderr


def test_a_real_sites_rows_give_its_totals(jobbus, shared_data):
    folder = shared_data / "public" / "sacct"
    with pytest.MonkeyPatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        jobbus("import", folder / "phillips.txt")
        for period, users in json.loads((folder / "expected.json").read_text()).items():
            since, until = period.split("..")
            found = totals(jobbus, "--since", since, "--until", until)
            assert found == {user: pytest.approx(it, abs=0.001) for user, it in users.items()}


def of_cluster(name):
    return "".join(
        f"{it}|{line}\n"
        for it, line in zip(["Cluster", *[name] * 9], LISTING.splitlines(), strict=False)
    )


def test_a_cluster_is_never_guessed_at(jobbus, location):
    jobbus("import", "--cluster", "lab", listing=LISTING)
    assert "say with --cluster" in jobbus("import", listing=of_cluster("hpc"), status=1).stderr
    assert "0 new" in jobbus("import", "--cluster", "lab", listing=of_cluster("hpc")).stdout
    assert "`lab`" in jobbus("import", listing=of_cluster("hpc")).stdout
    refusal = jobbus("import", "--cluster", "lab", listing=of_cluster("other"), status=1)
    assert "`lab` is Slurm's cluster hpc, and not other" in refusal.stderr
    assert "4 new" in jobbus("import", listing=of_cluster("other")).stdout


def test_with_no_options_it_is_for_the_daemon_with_none(jobbus, tmp_path):
    assert "`default`" in jobbus("import", listing=of_cluster("hpc"), database=None).stdout
    (tmp_path / "state" / "jobbus" / "history-hidden-1.sqlite").touch()
    assert "has `hide`" in jobbus("import", listing=LISTING, database=None, status=1).stderr


def test_the_same_listing_in_another_zone_is_refused(jobbus, monkeypatch):
    jobbus("import", listing=LISTING)
    before = totals(jobbus)
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        times._hours.cache_clear()
        assert "set TZ" in jobbus("import", listing=LISTING, status=1).stderr
    times._hours.cache_clear()
    assert totals(jobbus) == before
