"""The page in real Chromium, and behind real nginx."""

import re
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from jobbus.model import Health, PluginStatus
from jobbus.plugin import Address, Secret
from jobbus_plugins.common.http_server import Auth
from tests.live.browser import Browser
from tests.live.sandbox import LAB
from tests.support.daemon import JOBBUS, RunningDaemon, fetch
from tests.support.fake_slurm import FakeSlurm
from tests.support.jobs import job, queue
from tests.support.rig import START
from tests.support.usage import FakeNode, placed, run
from tests.support.waiting import eventually
from tests.support.web import WebRig

ODD = '<img src=x onerror=console.log(1)></td><script>console.log(2)</script> "&amp;\u202e'
MANUAL = (Path(__file__).parents[2] / "docs" / "web.md").read_text()


@pytest.fixture
def serve(tmp_path, cleanup):
    return lambda **settings: cleanup.enter_context(closing(WebRig(tmp_path, **settings)))


@pytest.fixture
def visit():
    """Whatever a test does, the page must stay below its address, and log nothing unforeseen."""
    visits = []

    def start(url, foreseen=None, **options):
        visits.append((browser := Browser(**options), url.partition("#")[0], foreseen))
        browser.page.goto(url)
        return browser.page

    yield start
    for browser, url, foreseen in visits:
        browser.close()
        assert browser.requests
        assert [it for it in browser.requests if not it.startswith(url)] == []
        assert [it for it in browser.complaints if not (foreseen and foreseen in it)] == []


def names(page):
    return page.locator("tbody .name")


def card(page, heading):
    return page.locator(".card", has=page.get_by_role("heading", name=heading, exact=True))


def test_a_job_from_its_start_to_its_summary(serve, visit):
    rig = serve()
    rig.live.note = "a recording"
    node = FakeNode(rig)
    node.cores, node.work = {"1": 1}, {0: (0.8, "1")}
    running = placed(1, "n1", indexes=(0, 1), start_time=START, time_limit=900)

    def work(rounds):
        for _ in range(rounds):
            run(rig, [node], queue(running), rig.meters({1: rig.now - START}, message="loss 0.3"))

    rig.tick(queue(), after=0)
    page = visit(f"{rig.url}/")
    expect(page.locator("main")).to_contain_text("There are no jobs")
    work(11)
    row = page.locator("tbody tr")
    expect(row).to_contain_text("10%")
    names(page).focus()
    work(40)
    for text in ("50%", "1/s", "past its limit", "25%", "Will be cut off", "1 idle GPU"):
        expect(row).to_contain_text(text)
    bar = row.locator(".bar").first
    expect(bar.locator("span")).to_have_attribute("style", "width: 50%;")

    page.keyboard.press("Enter")  # the link has kept its focus through the update
    expect(card(page, "Meters")).to_contain_text("500 of 1,000")
    page.reload()
    expect(page.locator("#note")).to_have_text("a recording")
    expect(card(page, "Meters")).to_contain_text("loss 0.3")
    expect(card(page, "Nodes")).to_contain_text("2 GiB of 8 GiB")
    expect(card(page, "GPUs").locator("tbody tr")).to_contain_text(["80%", "8m 20s"])
    expect(page.locator("figure")).to_contain_text(["0% to 50%", "1/s", "CPU", "Memory", "40%"])

    ended = replace(running, state="ended", outcome="completed", end_time=rig.now)
    rig.tick(queue(ended), node="poller")
    expect(card(page, "What it used")).to_contain_text("25% of 4 CPUs")
    expect(card(page, "Next time")).to_contain_text("Ask for 1 CPU (not 4)")
    page.get_by_role("link", name="Events").click()
    kinds = ["Summary", "Ended", "Idle GPUs", "Will be cut off", "Started", "Submitted"]
    expect(page.locator("tbody .chip")).to_have_text(kinds)


def test_filters_and_order_with_ten_thousand_jobs(serve, visit):
    rig = serve()
    jobs = [
        job(it, "pending" if it % 2 else "running", name=f"j{it}", user=f"u{it % 1000}")
        for it in range(10_000)
    ]
    rig.tick(queue(*jobs), rig.meters({2: 100, 9998: 900}))
    page = visit(f"{rig.url}/")
    expect(page.locator(".pager")).to_contain_text("100 of 10,000 rows")
    expect(names(page)).to_have_count(100)
    page.get_by_role("button", name="Next").click()
    expect(names(page).first).to_have_text("j200")
    for first in ("j2", "j9998"):
        page.get_by_role("button", name="Progress").press("Enter")
        expect(names(page).first).to_have_text(first)
    page.go_back()
    expect(names(page).first).to_have_text("j2")

    page.keyboard.press("/")
    page.keyboard.type("j999", delay=200)  # answers arrive between the keys
    expect(names(page)).to_have_count(11)
    page.get_by_role("button", name="Pending").click()
    expect(names(page)).to_have_count(6)
    page.get_by_role("searchbox", name="User").fill("u999")
    expect(names(page)).to_have_text(["j999", "j9999"])
    page.reload()
    expect(names(page)).to_have_text(["j999", "j9999"])
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("j999")
    expect(page.get_by_role("button", pressed=True)).to_have_text("2 Pending")
    page.get_by_role("link", name="Reset").click()
    expect(names(page)).to_have_count(100)
    expect(page.get_by_role("searchbox", name="User")).to_have_value("")


def test_what_people_wrote_stays_text_in_every_view(serve, visit):
    rig, job_id = serve(), "ml/a?b#c%41&<i>"
    failing = PluginStatus(role="collector", name="logs", cluster="lab", error=ODD)
    rig.tick(queue())
    odd = job(job_id, name=ODD, user=ODD, queue=ODD, account="x" * 3000)
    meters = rig.meters({job_id: 1}, name=ODD, message=ODD)
    rig.tick(queue(odd), meters, Health(version="1", plugins=(failing,)))
    page = visit(f"{rig.url}/", color_scheme="dark", viewport={"width": 400, "height": 800})

    def check(place):
        expect(page.locator(place).last).to_contain_text(ODD)
        expect(page.locator("main :is(img, script, i)")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 400

    check(".name")
    names(page).click()
    check("h1")
    check("td.prose")
    expect(page).to_have_title(f"Job {job_id} · jobbus")
    page.get_by_role("link", name="Events").click()
    check("tbody tr:has(.chip)")
    page.get_by_role("link", name="Health").click()
    check("tbody tr:has(.state)")


def test_with_no_file_and_through_a_restart(tmp_path, cleanup, visit):
    env = {"PATH": f"{FakeSlurm(tmp_path).folder}:/usr/bin", "XDG_STATE_HOME": str(tmp_path)}

    def start():
        daemon = RunningDaemon([*JOBBUS, "run"], tmp_path / "log", env=env)
        cleanup.callback(daemon.kill)
        eventually(lambda: "the page is at http://127.0.0.1:9782/" in daemon.log, 30)
        return daemon

    daemon = start()
    page = visit("http://127.0.0.1:9782/", foreseen="Failed to load resource")
    expect(page.locator(".is-pending").first).to_be_visible()
    assert daemon.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("The daemon cannot be reached")
    expect(page.locator(".is-pending").first).to_be_visible()
    start()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_role("link", name="Health").click()
    expect(page.locator(".chip.good", has_text="slurm")).to_be_visible()
    page.goto("http://127.0.0.1:9782/#/job?id=404404")
    expect(page.locator("main")).to_contain_text("no job 404404 is known")


def test_ones_own_jobs_behind_the_manuals_proxy(tmp_path, cleanup, serve, visit):
    rig = serve(
        listen=Address("127.0.0.1", 9782),
        user_header="X-Forwarded-User",
        auth=Auth(token=Secret("TOKEN")),
    )
    rig.tick(queue(job(1, name="hers"), job(2, name="his", user="bob")))
    location = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1].replace("/etc/nginx/", "")
    (tmp_path / "htpasswd").write_text("bob:{PLAIN}secret\n")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{it}_temp_path {it};" for it in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; user root; pid pid; error_log stderr; events {}"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:8080; {location} }} }}"
    )
    command = [LAB / "nginx/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf"]
    nginx = cleanup.enter_context(subprocess.Popen(command))
    cleanup.callback(nginx.kill)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8080)) == 0

    eventually(listening)
    page = visit(
        "http://127.0.0.1:8080/jobbus/",
        http_credentials={"username": "bob", "password": "secret"},
        extra_http_headers={"X-Forwarded-User": "alice"},
    )
    expect(names(page)).to_have_text(["his"])
    expect(page.locator(".filters")).to_contain_text("Only the jobs of bob")
    names(page).click()
    expect(page.locator("h1")).to_have_text("his")
    assert fetch(f"{rig.url}/api/v1/jobs", {"X-Forwarded-User": "alice"})[0] == 401
