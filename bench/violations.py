"""Count what the strategies of `everything.yaml` object to in a cluster.

It reads only Kubernetes objects and shares no code with either tool that it judges.
Protected pods count too: they are the same for both.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from kubelab import Object, epoch
from outcome import alive, owner

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MAX_LIFETIME_SECONDS, MAX_RESTARTS, FAILED_FOR_SECONDS = 4320000, 100, 3600


def labels(item: Object) -> dict[str, str]:
    return dict(item["metadata"].get("labels", {}))


def matches(selector: Object, held: dict[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        listed, present = held.get(rule["key"]) in rule.get("values", []), rule["key"] in held
        return {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}[rule["operator"]]

    return selector.get("matchLabels", {}).items() <= held.items() and all(map(holds, selector.get("matchExpressions", [])))


def tolerates(pod: Object, node: Object) -> bool:
    def covers(toleration: Object, taint: Object) -> bool:
        return all(toleration.get(field, taint[field]) == taint[field] for field in ("key", "effect")) and (
            toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))

    return all(any(covers(toleration, taint) for toleration in pod["spec"].get("tolerations", []))
               for taint in node["spec"].get("taints", []) if taint["effect"] == "NoSchedule")


def selects(pod: Object, node: Object) -> bool:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {"nodeSelectorTerms": [{}]})
    return matches({"matchLabels": pod["spec"].get("nodeSelector", {})}, labels(node)) and any(
        matches(term, labels(node)) for term in required["nodeSelectorTerms"])


class Cluster:
    def __init__(self, nodes: list[Object], pods: list[Object]) -> None:
        self.nodes = {node["metadata"]["name"]: node for node in nodes}
        self.bound = [pod for pod in pods if pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]]
        self.running = list(filter(alive, self.bound))
        self.workloads: dict[str, list[Object]] = defaultdict(list)
        for pod in self.running:
            self.workloads[owner(pod) or pod["metadata"]["uid"]].append(pod)

    def node(self, pod: Object) -> Object:
        return self.nodes[pod["spec"]["nodeName"]]

    def by_domain(self, pod: Object, rule: Object) -> Counter[str]:
        """The pods that one of this pod's rules selects, by its topology key."""
        return Counter(labels(self.node(other))[rule["topologyKey"]] for other in self.running
                       if other["metadata"]["namespace"] == pod["metadata"]["namespace"]
                       and matches(rule["labelSelector"], labels(other)))

    def duplicates(self) -> Iterator[int]:
        for pods in self.workloads.values():
            hosts = sum(tolerates(pods[0], node) and selects(pods[0], node) for node in self.nodes.values())
            share = math.ceil(len(pods) / max(1, hosts))
            yield from (max(0, count - share) for count in Counter(pod["spec"]["nodeName"] for pod in pods).values())

    def anti_affinity(self) -> Iterator[int]:
        for pod, *_ in self.workloads.values():
            for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, []):
                yield from (count - 1 for count in self.by_domain(pod, term).values())

    def skew(self) -> Iterator[int]:
        for pod, *_ in self.workloads.values():
            for rule in pod["spec"].get("topologySpreadConstraints", []):
                counts = self.by_domain(pod, rule)
                sizes = [counts[labels(node)[rule["topologyKey"]]] for node in self.nodes.values() if selects(pod, node)]
                yield max(0, max(sizes, default=0) - min(sizes, default=0) - rule["maxSkew"])


def count(nodes: list[Object], pods: list[Object], now: float) -> dict[str, int]:
    def age(pod: Object) -> float:
        return now - epoch(pod["metadata"]["creationTimestamp"])

    def restarts(pod: Object) -> int:
        return sum(status["restartCount"] for status in pod["status"].get("containerStatuses", []))

    cluster = Cluster(nodes, pods)
    return {
        "duplicates": sum(cluster.duplicates()),
        "skew": sum(cluster.skew()),
        "antiAffinity": sum(cluster.anti_affinity()),
        "taints": sum(not tolerates(pod, cluster.node(pod)) for pod in cluster.running),
        "nodeAffinity": sum(not selects(pod, cluster.node(pod)) for pod in cluster.running),
        "restarts": sum(restarts(pod) >= MAX_RESTARTS for pod in cluster.bound),
        "lifetime": sum(age(pod) > MAX_LIFETIME_SECONDS for pod in cluster.bound),
        "failed": sum(pod["status"]["phase"] == "Failed" and age(pod) >= FAILED_FOR_SECONDS for pod in cluster.bound)}
