"""The clusters that are timed, as files, each with the nodes and pods that requests name."""

from __future__ import annotations

import json
import random
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kubelab import Object

SAMPLE = 200


@dataclass(frozen=True)
class Dump:
    name: str
    path: Path
    nodes: list[str]  # shuffled
    running: list[str]
    pending: list[str]  # highest priority first
    workload: str  # the one with most pods
    replicas: int


def _write(path: Path, build: Callable[[], list[Object]]) -> None:
    items = build()
    lines = ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)
    path.write_text(f'{{"apiVersion":"v1","kind":"List","items":[\n{lines}\n]}}\n')

    def name(item: Object) -> str:
        return f"{item['metadata']['namespace']}/{item['metadata']['name']}"

    nodes = [item["metadata"]["name"] for item in items if item["kind"] == "Node"]
    pods = [item for item in items if item["kind"] == "Pod"]
    running = [name(pod) for pod in pods if pod["status"]["phase"] == "Running"]
    pending = sorted((pod for pod in pods if "nodeName" not in pod["spec"]), key=lambda pod: -pod["spec"]["priority"])
    sizes = Counter(f"ReplicaSet/{pod['metadata']['namespace']}/{owner['name']}" for pod in pods
                    for owner in pod["metadata"].get("ownerReferences", []) if owner["kind"] == "ReplicaSet")
    (workload, replicas), rng = sizes.most_common(1)[0], random.Random(path.name)
    path.with_suffix(".subjects").write_text(json.dumps({
        "nodes": rng.sample(nodes, len(nodes)), "running": rng.sample(running, min(SAMPLE, len(running))),
        "pending": [name(pod) for pod in pending[:SAMPLE]], "workload": workload, "replicas": replicas}))


def dump(folder: Path, name: str, build: Callable[[], list[Object]]) -> Dump:
    """Builds the cluster, unless the folder has it."""
    path = folder / f"{name.replace(' ', '-').replace(',', '')}.json"
    if not path.with_suffix(".subjects").exists():
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_write, path, build).result()
    return Dump(name, path, **json.loads(path.with_suffix(".subjects").read_text()))
