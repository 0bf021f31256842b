"""A small cluster on the lab, and what its API server saw done to it."""

from __future__ import annotations

import http.client
import json
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kubelab import Lab, Object, Objects, wait_until
from outcome import ready

NODES = [f"node-{number:02}" for number in range(12)]
REPLICAS = 4
WORKLOADS = {f"app-{number}": "StatefulSet" if number < 3 else "ReplicaSet" for number in range(12)}
# Each of these has a PodDisruptionBudget that allows one disruption.
BUDGETED = list(WORKLOADS)[::2]


def _object(version: str, kind: str, name: str, **body: Object) -> Object:
    place = {"labels": {"kubernetes.io/hostname": name}} if kind == "Node" else {"namespace": "default"}
    return {
        "apiVersion": version,
        "kind": kind,
        **body,
        "metadata": {"name": name, "uid": str(uuid.uuid4()), "generation": 1, **place},
    }


def objects() -> Objects:
    size = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    items = [_object("v1", "Node", name, status=status) for name in NODES]
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    for name, kind in WORKLOADS.items():
        selector = {"matchLabels": {"app": name}}
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
        items.append(_object("apps/v1", kind, name, spec={"replicas": REPLICAS, "selector": selector, "template": template}))
        if name in BUDGETED:
            items.append(_object("policy/v1", "PodDisruptionBudget", name, spec={"maxUnavailable": 1, "selector": selector}))
    return items


def await_health(lab: Lab) -> None:
    wait_until(lambda: sum(map(ready, lab.list("Pod"))) == REPLICAS * len(WORKLOADS), "every pod to be ready")


def busy_node(lab: Lab) -> str:
    return str(Counter(pod["spec"].get("nodeName") for pod in lab.list("Pod")).most_common(1)[0][0])


@contextmanager
def running_lab(home: Path) -> Iterator[Lab]:
    lab = Lab(home)
    try:
        lab.up()
        lab.restore(objects())
        lab.start_controllers()
        lab.start_kubelets(0.3, 0.2)
        lab.start_scheduler()
        await_health(lab)
        yield lab
    finally:
        lab.down()


def accepted_evictions(lab: Lab) -> Counter[str]:
    """By the pod's UID, from the API server's own audit log."""
    entries = map(json.loads, (lab.home / "audit.log").read_text().splitlines())
    return Counter(
        entry["requestObject"]["deleteOptions"]["preconditions"]["uid"]
        for entry in entries
        if entry["objectRef"].get("subresource") == "eviction" and entry["responseStatus"]["code"] == 201
    )


class Witness:
    """Follows every change to a pod, over a connection that no fault touches."""

    def __init__(self, lab: Lab) -> None:
        self.removed: set[str] = set()
        self.most_down = 0
        self.most_down_of: Counter[str] = Counter()
        listed = lab.call("GET", "/api/v1/pods")[1]
        self._healthy = {
            pod["metadata"]["uid"]: pod["metadata"]["labels"]["app"] for pod in listed["items"] if ready(pod)
        }
        self._version = 0
        self.thread = threading.Thread(target=self._follow, args=[lab, listed["metadata"]["resourceVersion"]], daemon=True)
        self.thread.start()

    def catch_up(self, lab: Lab) -> None:
        """Wait until it has seen all that has happened so far. Call it while no plan is running."""
        name = next(filter(ready, lab.list("Pod")))["metadata"]["name"]
        path = f"/api/v1/namespaces/default/pods/{name}"
        noted = lab.call("PATCH", path, {"metadata": {"annotations": {"witness": str(uuid.uuid4())}}})[1]
        version = int(noted["metadata"]["resourceVersion"])
        wait_until(lambda: self._version >= version or not self.thread.is_alive(), "the watch to catch up")

    def _follow(self, lab: Lab, version: str) -> None:
        with suppress(OSError, http.client.HTTPException):  # The lab has been taken down.
            for event in lab.follow("Pod", version):
                self._see(event["object"], event["type"] == "DELETED")

    def _see(self, pod: Object, is_gone: bool) -> None:
        meta = pod["metadata"]
        self._healthy.pop(meta["uid"], None)
        if is_gone or "deletionTimestamp" in meta:
            self.removed.add(meta["uid"])
        elif ready(pod):
            self._healthy[meta["uid"]] = meta["labels"]["app"]
        down = Counter(dict.fromkeys(WORKLOADS, REPLICAS)) - Counter(self._healthy.values())
        self.most_down = max(self.most_down, down.total())
        self.most_down_of |= down
        self._version = int(meta["resourceVersion"])
