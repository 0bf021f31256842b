"""Clusters in the shapes that break indexes. At size 1,000 they have the counts that their names give."""

from __future__ import annotations

from collections.abc import Callable

from gencluster import HOST, Generator, Workload
from kubelab import Object


def ordinary(seed: int, size: int) -> list[Object]:
    return Generator(seed, size, False).build(30 * size)


def no_room(seed: int, size: int) -> list[Object]:
    return Generator(seed, size, True).build(60 * size)


def _pods(items: list[Object]) -> list[Object]:
    return [item for item in items if item["kind"] == "Pod" and item["metadata"]["namespace"] != "kube-system"]


def _one_deployment(seed: int, nodes: int, replicas: int) -> list[Object]:
    generator = Generator(seed, nodes, False)
    generator.build(0)
    hosts = [host for host in generator.hosts if host.pool in ("general", "large")]
    generator.add_pods(Workload("Deployment", "team-000", "wide", replicas, 250, 512, apart=True),
                       [hosts[index % len(hosts)] for index in range(replicas)])
    return generator.items


def required_anti_affinity(seed: int, size: int) -> list[Object]:
    return _one_deployment(seed, 14 * size, 10 * size)


def preferred_anti_affinity(seed: int, size: int) -> list[Object]:
    items = _one_deployment(seed, 5 * size, 10 * size)
    for pod in _pods(items):
        terms = pod["spec"]["affinity"]["podAntiAffinity"].pop("requiredDuringSchedulingIgnoredDuringExecution")
        pod["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": 100, "podAffinityTerm": term} for term in terms]
    return items


def all_different(seed: int, size: int) -> list[Object]:
    items = ordinary(seed, size)
    for serial, pod in enumerate(_pods(items)):
        pod["metadata"]["labels"] = {**pod["metadata"]["labels"], "serial": str(serial)}
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        requests["memory"] = str((int(requests["memory"].removesuffix("Mi")) << 20) - serial)
    return items


def many_budgets(seed: int, size: int) -> list[Object]:
    generator = Generator(seed, size, False)
    generator.build(0)
    for index in range(10 * size):
        work = Workload("Deployment", "team-000", f"dep-{index}", 3, 250, 512)
        generator.add_workload(work)
        if generator.items[-1]["kind"] == "Pod":
            generator.add_budget(work, 3, 3)
    return generator.items


def hostname_spread(seed: int, size: int) -> list[Object]:
    items = ordinary(seed, size)
    for pod in _pods(items):
        pod["spec"].setdefault("topologySpreadConstraints", []).append({
            "maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}}})
    return items


SHAPES: dict[str, Callable[[int, int], list[Object]]] = {
    "required anti-affinity": required_anti_affinity, "preferred anti-affinity": preferred_anti_affinity,
    "all different": all_different, "many budgets": many_budgets, "hostname spread": hostname_spread,
    "no room": no_room}
