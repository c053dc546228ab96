"""Short ways to write Argo's objects."""

from datetime import UTC, datetime

ARGO = "workflows.argoproj.io/"
CREATED = 1_780_000_000


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def step(name, phase="Running", node_id=None, parameters=None, **fields):
    inputs = [{"name": key, "value": value} for key, value in (parameters or {}).items()]
    identity = {"id": node_id or f"w-{name}", "displayName": name, "type": "Pod", "phase": phase}
    return identity | {"inputs": {"parameters": inputs}} | fields


def status(phase="Running", steps=(), started=CREATED + 5, **fields):
    ended = phase in ("Succeeded", "Failed", "Error")
    times = {"startedAt": stamp(started), "finishedAt": stamp(started + 60) if ended else None}
    return {"phase": phase, "nodes": {it["id"]: it for it in steps}} | times | fields


def workflow(name="w", phase="Running", steps=(), metadata=None, spec=None, **fields):
    identity = {"name": name, "namespace": "ml", "uid": f"uid-{name}"}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": identity | {"creationTimestamp": stamp(CREATED)} | (metadata or {}),
        "spec": spec or {},
        "status": status(phase, steps, **fields),
    }


def container(name="main", requests=None, limits=None, **fields):
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": "none", "resources": resources} | fields


def pod(name, of="w", node_id=None, containers=None, annotations=None, **spec):
    return {
        "metadata": {
            "name": name,
            "namespace": "ml",
            "uid": f"uid-{name}",
            "labels": {f"{ARGO}workflow": of},
            "annotations": {f"{ARGO}node-id": node_id or name} | (annotations or {}),
        },
        "spec": {"nodeName": "n1", "containers": containers or [container()]} | spec,
    }
