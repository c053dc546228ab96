"""Workflows over time, as a watch tells of them."""

import json
import logging
from collections import Counter

import pytest

from jobbus.model import JobEnded
from jobbus.plugin import Context
from jobbus_plugins.collectors.argo import runs as runs_module
from jobbus_plugins.collectors.argo.pods import Pods
from jobbus_plugins.collectors.argo.runs import Runs
from jobbus_plugins.collectors.argo.snapshots import log_streams, snapshots
from tests.support.workflows import ARGO, CREATED, container, pod, stamp, step, workflow


class Watched:
    def __init__(self, rig):
        self.rig, self.drops = rig, Counter()
        context = Context(
            name="argo",
            cluster="lab",
            node="n1",
            log=logging.getLogger("jobbus.test"),
            dropped=lambda reason, count=1: self.drops.update({reason: count}),
        )
        self.runs, self.pods = Runs(context, None), Pods(context)
        self.poll()

    def see(self, *objects, deleted=False):
        for each in objects:
            store = self.runs if each.get("kind") == "Workflow" else self.pods
            store.put(json.dumps(each).encode(), deleted)

    def poll(self):
        self.queue, self.progress = snapshots(
            self.runs.publish(), self.pods.by_workflow(), (), "", False
        )
        return self.rig.tick(self.queue, self.progress)

    def endings(self, polls=4):
        for _ in range(polls):
            self.poll()
        return [(fact.job_id, fact.attempt, fact.outcome) for fact in self.rig.facts(JobEnded)]

    def meters(self):
        self.poll()
        return {it.name: it for it in self.progress.jobs[0].meters}

    def streams(self):
        found = log_streams(self.runs.publish()[0], self.pods.by_workflow())
        return [(it.name, it.prefix, it.whole) for it in found]


@pytest.fixture
def argo(rig, monkeypatch):
    monkeypatch.setattr(runs_module, "SHOW_ENDING_SECONDS", 0)
    return Watched(rig)


def test_every_ending_between_two_polls_counts_once(argo):
    argo.see(workflow(phase="Failed"), workflow(phase="", started=CREATED + 99))
    argo.see(workflow(phase="Succeeded", started=CREATED + 99))
    argo.see(workflow(phase="Succeeded", started=CREATED + 99), deleted=True)
    argo.see(
        workflow(metadata={"uid": "2", "creationTimestamp": stamp(CREATED + 500)}), deleted=True
    )
    assert argo.endings() == [
        ("ml/w", 0, "failed"),
        ("ml/w", 1, "completed"),
        ("ml/w", 0, "cancelled"),
    ]


def test_an_ending_outlasts_polls_that_are_quicker_than_the_pipeline(argo, monkeypatch):
    monkeypatch.setattr(runs_module, "SHOW_ENDING_SECONDS", 1000)
    argo.see(workflow(phase="Failed"))
    argo.runs.publish()
    argo.see(workflow(started=CREATED + 99))
    argo.runs.publish()
    assert argo.endings() == [("ml/w", 0, "failed")]


def test_a_retry_that_only_a_new_list_shows(argo):
    argo.see(workflow(phase="Failed"))
    argo.poll()
    argo.see(workflow(phase="Failed"), workflow(phase="Succeeded", started=CREATED + 99))
    assert argo.endings() == [("ml/w", 0, "failed"), ("ml/w", 1, "completed")]


def test_a_list_speaks_only_for_its_namespace(argo):
    argo.see(workflow("a"), workflow("b", metadata={"namespace": "ml-2"}))
    argo.poll()
    argo.runs.keep_only("ml", set())
    assert argo.endings() == [("ml/a", 0, "unknown")]


def test_deleted_workflows_are_bounded_and_leave_once_published(argo, monkeypatch):
    monkeypatch.setattr(runs_module, "KEEP_DELETED_SECONDS", 0)
    monkeypatch.setattr(runs_module, "MAX_DELETED", 2)
    argo.see(*(workflow(name, "Succeeded") for name in "abc"), deleted=True)
    assert [job_id for job_id, _, _ in argo.endings()] == ["ml/b", "ml/c"]
    assert (argo.queue.jobs, argo.drops) == ((), {"too_many_endings": 1})


def test_an_unreadable_workflow_has_not_ended_and_hides_no_other(argo):
    argo.see(workflow("a"), workflow("b"))
    argo.poll()
    argo.see(workflow("a", estimatedDuration="soon"), workflow("b", "Succeeded"))
    assert argo.endings() == [("ml/b", 0, "completed")]
    assert argo.drops == {"unreadable_workflow": 1}
    argo.see(workflow("a", "Failed"))
    assert argo.endings()[1:] == [("ml/a", 0, "failed")]


def test_a_meter_keeps_the_time_at_which_its_value_was_first_seen(argo):
    argo.see(workflow(steps=[step("a", progress="1/5"), step("b", progress="1/5")]))
    before = argo.meters()
    argo.see(workflow(steps=[step("a", progress="1/5"), step("b", progress="2/5")]))
    after = argo.meters()
    assert after["step/a"].time == before["step/a"].time
    assert after["step/b"].time > before["step/b"].time


def test_the_further_of_a_node_and_its_pods_annotation_counts(argo):
    argo.see(workflow(steps=[step("a", progress="10/100")]))
    for annotated, expected in {"0/100": 10, "40/100": 40, "7/5": 10}.items():
        argo.see(pod("p", node_id="w-a", annotations={f"{ARGO}progress": annotated}))
        assert argo.meters()["step/a"].done == expected


def test_one_steps_report_is_not_the_whole_jobs(argo):
    resumable = {"annotations": {"jobbus/resumable": "true"}}
    argo.see(workflow(steps=[step("a", progress="9/10")], progress="9/20", metadata=resumable))
    assert argo.poll().value("jobbus_job_progress_ratio") == 0.45
    assert argo.progress.jobs[0].resumable


def test_the_pod_of_an_earlier_workflow_of_that_name_is_not_placed(argo):
    stale = pod("old")
    stale["metadata"]["ownerReferences"] = [{"kind": "Workflow", "uid": "earlier"}]
    argo.see(workflow(), stale, pod("new"))
    argo.poll()
    assert argo.queue.runs_in == "kubernetes"
    assert [it.keys for it in argo.queue.jobs[0].placements] == [("uid-new",)]


def test_only_a_workflows_only_step_speaks_for_all_of_it(argo):
    first = step("fit", node_id="w-123", templateName="train")
    argo.see(workflow(steps=[step("w", node_id="w")]))
    assert argo.streams() == [("w/main", "", True)]
    argo.see(workflow(steps=[step("w", node_id="w", type="Retry", children=["w-123"]), first]))
    assert argo.streams() == [("w-train-123/main", "", True)]
    graph = [step("w", node_id="w", type="DAG", children=["w-123"]), first]
    argo.see(workflow(steps=graph, metadata={"annotations": {f"{ARGO}pod-name-format": "v1"}}))
    assert argo.streams() == [("w-123/main", "fit", False)]
    argo.see(pod("seen", node_id="w-123", containers=[container(it) for it in ("wait", "a", "b")]))
    assert argo.streams() == [("seen/a", "fit.a", False), ("seen/b", "fit.b", False)]
