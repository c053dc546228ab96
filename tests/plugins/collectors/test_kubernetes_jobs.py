"""Pods and nodes that the live tests' stand-in for a kubelet does not make."""

import msgspec
import pytest

from jobbus_plugins.collectors.kubernetes_jobs import schema
from jobbus_plugins.collectors.kubernetes_jobs.nodes import placed_pod, read_nodes
from jobbus_plugins.collectors.kubernetes_jobs.pods import job_pod
from jobbus_plugins.common.kubernetes.schema import Pod
from tests.support.workflows import container, pod, stamp


def ended(code, at, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": stamp(at)}}


@pytest.mark.parametrize(
    ("main", "sidecar"),
    [
        ({}, {"state": ended(143, 30)}),
        ({}, {"state": ended(0, 30), "lastState": ended(137, 10, "OOMKilled")}),
        ({"lastState": ended(137, 10, "OOMKilled")}, {}),
    ],
)
def test_a_pod_fails_as_its_own_container_last_did(main, sidecar):
    described = pod("p", initContainers=[container("proxy", restartPolicy="Always")])
    described["status"] = {
        "phase": "Failed",
        "containerStatuses": [{"name": "main", "state": ended(3, 20)} | main],
        "initContainerStatuses": [{"name": "proxy"} | sidecar],
    }
    failure = job_pod(msgspec.convert(described, Pod)).failure
    assert (failure.outcome, failure.exit_code) == ("failed", 3)


@pytest.mark.parametrize(
    ("owner", "limits", "states"),
    [
        ("DaemonSet", {"cpu": "20m"}, ["idle", "drained"]),
        ("Job", {"nvidia.com/gpu": "4"}, ["mixed", "draining"]),
    ],
)
def test_a_node_is_busy_by_the_pods_that_a_drain_would_evict(owner, limits, states):
    described = pod("p", containers=[container(limits=limits)])
    described["metadata"]["ownerReferences"] = [{"kind": owner}]
    status = {"allocatable": {"cpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]}
    records = [
        {"metadata": {"name": "n1"}, "spec": {"unschedulable": it}, "status": status}
        for it in (False, True)
    ]
    pods = [placed_pod(msgspec.convert(described, Pod))]
    assert [
        it.state for it in read_nodes(msgspec.convert(records, list[schema.Node]), pods)
    ] == states
