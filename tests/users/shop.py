"""The small cluster whose names the manual uses."""

from __future__ import annotations

from kubelab import Object, Objects

READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}


def metadata(name: str, namespace: str = "", labels: Object | None = None, owner: Object | None = None) -> Object:
    own: Object = {"name": name, "uid": f"{namespace}.{name}", "labels": labels or {}, "generation": 1,
                   "creationTimestamp": "2020-01-01T00:00:00Z"}
    if namespace:
        own["namespace"] = namespace
    if owner:
        own["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True,
                                   "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]
    return own


def node(name: str, pool: str = "new") -> Object:
    labels = {"kubernetes.io/hostname": name, "pool": pool, "example.com/hourly-price": "0.2"}
    room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    return {"apiVersion": "v1", "kind": "Node", "spec": {},
            "metadata": metadata(name, labels=labels),
            "status": {"capacity": room, "allocatable": room, "conditions": [READY]}}


def pod_spec(cpu: str, **more: object) -> Object:
    return {"containers": [{"name": "main", "image": "registry.example.com/app:1", "resources": {"requests": {"cpu": cpu}}}],
            "terminationGracePeriodSeconds": 1, **more}


def deployment(namespace: str, name: str, homes: list[str], spec: Object) -> Objects:
    """A Deployment with its ReplicaSet, and a ready pod on each of `homes`."""
    labels = {"app": name}
    wanted = {"replicas": len(homes), "selector": {"matchLabels": labels},
              "template": {"metadata": {"labels": labels}, "spec": spec}}
    top = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(name, namespace), "spec": wanted}
    owner = {**top, "kind": "ReplicaSet", "metadata": metadata(f"{name}-1a2b", namespace, labels, top)}
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": metadata(f"{name}-{ordinal}", namespace, labels, owner),
             "spec": {**spec, "nodeName": home}, "status": {"phase": "Running", "conditions": [READY]}}
            for ordinal, home in enumerate(homes)]
    return [top, owner, *pods]


def pending(namespace: str, name: str, spec: Object) -> Object:
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name, namespace), "spec": spec,
            "status": {"phase": "Pending"}}


def cluster() -> Objects:
    """Every node runs a pod. No scheduler takes the pending ones."""
    waiting = pod_spec("1", priority=1000, nodeSelector={"pool": "coming"})
    return [
        *({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata(name), "status": {"phase": "Active"}}
          for name in ("shop", "ml")),
        node("worker-1", "old"), node("worker-2", "old"), node("worker-3"), node("spot-7"),
        *deployment("shop", "web", ["worker-1", "worker-1", "worker-2", "worker-2", "worker-3", "spot-7"], pod_spec("500m")),
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata("web-budget", "shop"),
         "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}},
        pending("shop", "checkout-7d9f", waiting), pending("ml", "train-0", waiting), pending("ml", "train-1", waiting),
    ]
