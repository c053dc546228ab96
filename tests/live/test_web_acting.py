"""Finding waste and understanding an outage, in real Chromium at three widths."""

import json
import re
import signal
import time
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from jobbus.model import Drops, Health, NodeTotals, PluginStatus
from jobbus_plugins.common.http_server import Auth
from tests.live.kube import WORKFLOWS, Kube
from tests.live.test_web import card, names, serve, visit  # noqa: F401
from tests.support.history import DAY, HOUR, accounted, as_fact
from tests.support.jobs import job, queue, task, waiting_tasks
from tests.support.rig import START
from tests.support.usage import FakeNode, placed, run
from tests.support.waiting import eventually
from tests.support.workflows import workflow

PAGE = "http://127.0.0.1:9782/"


@pytest.fixture(params=[1360, 1024, 390])
def look(request, visit):  # noqa: F811
    def look(url, **options):
        page = visit(url, viewport={"width": request.param, "height": 700}, **options)
        pages.append(page)
        return page

    pages = []
    yield look
    assert all(it.evaluate("document.documentElement.scrollWidth") <= request.param for it in pages)


@pytest.fixture
def rig(serve):  # noqa: F811
    rig = serve()
    rig.tick(queue(), after=0)
    return rig


def tile(page, label):
    return page.locator(".tile", has_text=label).locator("b")


def is_within_the_window(locator):
    box, width = locator.bounding_box(), locator.page.viewport_size["width"]
    return box["x"] >= 0 and box["x"] + box["width"] <= width


def test_the_worst_waste_is_found_and_its_flags_show(rig, look):
    node = FakeNode(rig, gpus=8)
    jobs = [
        placed(1, "n1", indexes=(0, 1), name=" "),
        placed(2, "n1", indexes=(2, 3, 4, 5), name="x" * 900),
    ]
    run(rig, [node], queue(*jobs, *(job(it) for it in range(3, 60))), rounds=37)
    page = look(f"{rig.url}/")
    expect(tile(page, "Idle GPUs")).to_have_text("6")
    assert is_within_the_window(page.locator(".chip", has_text="4 idle GPUs"))
    assert page.locator("tbody tr").nth(1).bounding_box()["height"] < 200
    if page.get_by_role("combobox", name="Order").is_visible():
        page.get_by_role("combobox", name="Order").select_option("wasted")
    else:
        page.get_by_role("button", name="Wasted").click()
    expect(page.locator("tbody tr").first).to_contain_text("0.4 h wasted")
    names(page).nth(1).click()
    expect(page.locator("h1")).to_have_text("1")
    page.go_back()
    names(page).nth(50).scroll_into_view_if_needed()
    position = page.evaluate("scrollY")
    names(page).nth(50).click()
    expect(page.locator("h1")).to_have_text("train")
    page.go_back()
    eventually(lambda: page.evaluate("scrollY") == position > 0)


def test_why_jobs_wait_and_an_arrays_tasks(rig, look):
    texts = {"Dependency": "waiting for another job", "Priority": "behind jobs of higher priority"}
    needs = job(9, "pending", reason="Dependency", dependency="job 3 to succeed", user="Bob")
    group = replace(
        waiting_tasks(7, (2, 5000)), id="7_[2-5000]", reason="Priority", expected_start=START + 90
    )
    failed = task(7, 0, "failed", native_id="901", signal=9, cpus=2, gpus=1)
    rig.tick(
        queue(needs, group, failed, task(7, 1, "unknown", reason="Completing"), reason_texts=texts)
    )
    page = look(f"{rig.url}/")
    expect(tile(page, "Pending")).to_have_text("5,000")
    expect(page.locator(".is-unknown")).to_contain_text("completing")
    page.get_by_role("button", name="4,999 behind jobs of higher priority").click()
    expect(page.locator(".why")).to_contain_text(
        ["behind jobs of higher priorityexpected to start"]
    )
    assert page.locator(".why > div").first.evaluate("it => it.scrollWidth <= it.clientWidth")
    link = names(page).get_attribute("href")
    page.get_by_role("link", name="Reset").click()
    for box, text, found in [
        ("Search", "7_77", "7_[2-5000]"),
        ("Search", "901", "7_0"),
        ("User", "bob", "job 3 to succeed"),
    ]:
        page.get_by_role("searchbox", name="Search").fill("")
        page.get_by_role("searchbox", name=box).fill(text)
        expect(page.locator("tbody tr")).to_have_text([re.compile(re.escape(found))])

    rig.tick(queue(task(7, 2), replace(waiting_tasks(7, (3, 5000)), id="7_[3-5000]")))
    page.goto(f"{rig.url}/{link}")
    expect(page.locator("table").first.locator("td:first-child")).to_have_text(
        ["7_0", "7_2", "7_[3-5000]"]
    )
    page.get_by_role("link", name="7_0").click()
    for text in ("Signal9", "Held2 CPUs · 1 GPU"):
        expect(page.locator(".about")).to_contain_text(text)
    expect(page.locator("main")).to_contain_text("What it used is unknown")


def test_my_events_and_the_job_that_each_was_about(rig, look):
    rig.tick(queue(job(1, user="bob", name="first")))
    again = {
        "user": "bob",
        "name": "first",
        "attempt": 1,
        "submit_time": START,
        "start_time": START + 1,
    }
    rig.tick(queue(job(1, "failed", **again, end_time=START + 2, exit_code=3)), after=5)
    others = [job(it, "pending", submit_time=START + 3, user="eve") for it in range(100, 220)]
    rig.tick(queue(*others, *(task(7, it, "completed") for it in range(4000))))
    rig.tick(queue(job(1, name="second", submit_time=START + 50, start_time=START + 50)), after=60)
    page = look(f"{rig.url}/#/events")
    expect(page.locator("tbody tr")).to_have_count(100)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("tbody tr", has_text="tasks · completed")).to_have_count(1)
    page.get_by_role("searchbox", name="User").fill("Bob")
    expect(page.locator("tbody .chip")).to_have_text(
        ["Ended", "Started", "Requeued", "Started", "Submitted"]
    )
    expect(page.locator("tbody tr").nth(1)).to_contain_text("again, as attempt 2")
    page.locator("tbody a").last.click()
    expect(page.locator("h1")).to_have_text("first")
    expect(page.locator(".about")).to_contain_text("Exit code3")


def test_health_tells_who_is_silent_and_what_is_failing_now(rig, look):
    plugins = (
        PluginStatus(role="collector", name="nomad", cluster="edge"),
        PluginStatus(role="sink", name="json", cluster="lab", error="disk full"),
    )
    report = Health(version="1", plugins=plugins, drops=(Drops("json", "malformed", 3),))
    rig.accept(replace(rig.publish(Health(version="1"), node="gpu07"), relayed=True))
    for _ in range(12):
        rig.tick(report, after=80)
    page = look(f"{rig.url}/#/health")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("gpu07.*silent since"))
    row = page.locator("tbody tr").last
    expect(row.locator(".chip")).to_have_text(["nomad"])
    expect(row).to_contain_text(re.compile("edge.*sink json: disk full"))
    expect(row).to_contain_text("is dropping")
    rig.tick(report, after=80)
    expect(row).not_to_contain_text("is dropping")


def test_a_401_is_no_dead_daemon(serve, visit, tmp_path):  # noqa: F811
    (token := tmp_path / "token").write_text("TOKEN")
    rig = serve(auth=Auth(token_file=token))
    page = visit(f"{rig.url}/", "401", extra_http_headers={"Authorization": "Bearer TOKEN"})
    expect(page.locator(".tiles")).to_be_visible()
    token.write_text("ANOTHER")
    expect(page.locator("main")).to_contain_text("you are not signed in")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_reports_rank_waste_and_lead_to_the_jobs(rig, look):
    def ran(number, user, days_ago, busy):
        began = time.time() - days_ago * DAY
        used = NodeTotals(node="n1", gpu_observed_seconds=8 * HOUR, gpu_busy_seconds=busy * HOUR)
        fields = {"user": user, "gpus": 10, "usage": (used,), "name": f"=run{number}"}
        return as_fact(accounted(number, began, began + HOUR, **fields))

    rig.tick(ran(1, "alice", 2, 7), ran(2, "bob", 5, 1), ran(3, "alice", 20, 0))
    page = look(f"{rig.url}/#/reports")
    expect(page.locator("tbody tr")).to_contain_text(["alice91620", "bob7810"])
    page.get_by_role("button", name="Week").click()
    expect(page.locator("tbody td:first-child")).to_have_text(["bob", "alice"])
    expect(tile(page, "GPU-hours wasted")).to_have_text("8")
    assert page.locator(".chart").first.locator(".bars a").count() in (4, 5)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().count("\n") == 3
    page.get_by_role("link", name="alice").click()
    expect(names(page)).to_have_text(["=run1"])
    names(page).click()
    expect(card(page, "What it used")).to_contain_text("GPU")


def through_an_outage(page, scheduler, name, stop, resume):
    row = page.locator("tbody tr", has_text=name).first
    expect(row).to_be_visible()
    before = page.locator(".tile b").all_inner_texts()
    stop()
    expect(page.get_by_role("alert")).to_contain_text(
        f"{scheduler} of default has not answered since"
    )
    eventually(
        lambda: b"jobbus_jobs{" not in page.request.get("http://127.0.0.1:9780/metrics").body(), 60
    )
    page.reload()
    expect(page.get_by_role("alert")).to_be_visible()
    expect(row).to_be_visible()
    assert page.locator(".tile b").all_inner_texts() == before
    page.get_by_role("link", name="Health").click()
    expect(page.locator("tbody .state")).to_have_text("failing")
    resume()
    expect(page.get_by_role("alert")).to_be_hidden()


def config(name, **settings):
    collectors = {name: {"interval": 1, "timeout": 4, "ttl": 8} | settings}
    return f"collectors: {json.dumps(collectors)}\nsinks: {{web: {{}}, prometheus: {{}}}}"


def test_tiles_equal_squeue_and_slurm_is_stopped_under_the_page(start_slurm, release, visit):  # noqa: F811
    slurm = start_slurm(release)
    slurm.sandbox.start_jobbus("state_dir: state\n" + config("slurm")).scrape()
    page = visit(PAGE)
    failed = slurm.submit(script="exit 1")
    slurm.submit("-J", "blocker", "-p", "cpu", "-c4", "-t10")
    slurm.submit("-J", "next", "-p", "cpu", "-c4", "-t10")
    slurm.submit("-J", "doomed", f"--dependency=afterok:{failed}")
    slurm.submit("--array=1-6000%3")
    slurm.submit("--array=1-3000", "-H")  # squeue -r loses the last of a range with a step
    slurm.run("scancel", slurm.submit("--array=1-500", "-H"))

    def agree():
        states = Counter(it for (it,) in slurm.queue("%T"))
        expected = [states["RUNNING"], states["PENDING"], states["FAILED"] + 500]
        assert [
            int(it.replace(",", "")) for it in page.locator(".tile b").all_inner_texts()[:3]
        ] == expected
        assert expected[0] == 4

    eventually(agree, 60)
    doomed = page.locator("tbody tr", has_text="doomed")
    expect(doomed).to_contain_text(f"job {failed} to succeed, which can no longer happen")
    ((priority,),) = slurm.queue("%Q", "--name=next")
    page.get_by_role("link", name="next", exact=True).click()
    expect(page.locator(".about")).to_contain_text(f"Priority{int(priority):,}")
    eventually(
        lambda: slurm.queue("%S", "--name=next")[0][0][-8:] in page.locator(".about").inner_text(),
        60,
    )
    page.go_back()
    through_an_outage(page, "slurm", "blocker", slurm.controller.stop, slurm.start_controller)


def test_nomad_is_stopped_under_the_page(start_nomad, start_daemon, visit):  # noqa: F811
    nomad = start_nomad()
    nomad.submit("render")
    nomad.wait_for("render", "running")
    start_daemon(config("nomad", address=nomad.url, token=nomad.token)).scrape()
    (server,) = nomad.servers
    through_an_outage(visit(PAGE), "nomad", "render", server.kill, server.start)


def test_kubernetes_hangs_under_the_page(tmp_path, cleanup, start_daemon, visit):  # noqa: F811
    kube = cleanup.enter_context(closing(Kube(tmp_path / "kube"))).start()
    kube.call("POST", WORKFLOWS.format("ml"), workflow("etl", started=time.time()))
    start_daemon(
        config("argo", kubeconfig=str(kube.kubeconfig("admin", "admin")), namespaces=["ml"])
    ).scrape()
    stop, resume = (lambda it=it: kube.signal(it) for it in (signal.SIGSTOP, signal.SIGCONT))
    through_an_outage(visit(PAGE), "argo", "etl", stop, resume)
