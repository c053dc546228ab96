"""Nomad's lists on a stub server: recordings, or records that a test writes."""

import json
import socket
from datetime import UTC, datetime
from itertools import dropwhile
from pathlib import Path

from tests.support.rig import START

RECORDINGS = Path(__file__).parents[3] / "data" / "nomad"
ORDERS = {
    "jobs": ("Namespace", "ID"),
    "allocations": ("CreateIndex", "ID"),
    "evaluations": ("CreateIndex", "ID"),
    "nodes": ("ID",),
}
"""A page's token joins these fields, and is compared as text, as older releases do for all."""


def recording(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


class FakeNomad:
    """`faults` maps a list's name to a function that answers in its place."""

    def __init__(self):
        self.lists = {it: recording(it) for it in ("jobs", "allocations", "nodes", "evaluations")}
        self.lists["namespaces"] = [{"Name": name} for name in ("default", "empty", "ml")]
        self.faults = {}
        self.asked = []
        self.term = "2"
        """None makes it a follower."""

    def __call__(self, request):
        what = request.route.removeprefix("/v1/")
        self.asked.append((what, request.headers["X-Nomad-Token"]))
        request.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.faults.get(what, self.answer)(request)

    def answer(self, request):
        what, query = request.route.removeprefix("/v1/"), request.query
        if what == "agent/self":
            leads = {"leader": "true" if self.term else "false"}
            request.reply({"stats": {"nomad": leads, "raft": {"term": self.term or "9"}}})
            return
        wanted = query["namespace"]
        records = [it for it in self.lists[what] if wanted in ("*", it.get("Namespace"))]
        if what == "namespaces":  # the one list that has no pages
            request.reply(records)
            return
        order, seeking = ORDERS[what], query.get("next_token", "")

        def token(record):
            return ".".join(str(record.get(field)) for field in order)

        records.sort(key=lambda record: [record.get(field) for field in order])
        records = list(dropwhile(lambda record: token(record) < seeking, records))
        size = int(query["per_page"]) or len(records)
        more = {"X-Nomad-Nexttoken": token(records[size])} if size < len(records) else {}
        request.reply(records[:size], headers=more)


def at(index):
    """In written records, one Raft index passes each second."""
    return START + index


def job(status, created=10, changed=None, modified=50, counts=None, **fields):
    changed = changed or created
    return {
        "ID": "train",
        "Namespace": "default",
        "Type": "batch",
        "Status": status,
        "SubmitTime": int(at(changed)) * 10**9,
        "CreateIndex": created,
        "JobModifyIndex": changed,
        "ModifyIndex": max(modified, changed),
        "JobSummary": {"Summary": {"work": counts or {}}, "ModifyIndex": max(modified, changed)},
    } | fields


def allocation(status, created=11, slot=0, exit=None, **fields):
    """It starts one second after it is created, and runs for two."""

    def after(seconds):
        return datetime.fromtimestamp(at(created + seconds), UTC).isoformat()

    task = {
        "Failed": status == "failed",
        "StartedAt": "0001-01-01T00:00:00Z" if status == "pending" else after(1),
        "FinishedAt": after(3) if status in ("complete", "failed") else None,
        "Events": exit and [{"Type": "Terminated"} | exit],
    }
    return {
        "ID": f"alloc-{created}-{slot}",
        "Name": f"train.work[{slot}]",
        "Namespace": "default",
        "JobID": "train",
        "NodeID": "node-1",
        "NodeName": "n1",
        "ClientStatus": status,
        "DesiredStatus": "run",
        "CreateIndex": created,
        "CreateTime": int(at(created)) * 10**9,
        "ModifyTime": int(at(created + 4)) * 10**9,
        "TaskStates": {"main": task},
    } | fields
