"""Each piece of work that is timed, as requests and as a command."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from dumps import SAMPLE, Dump
from kubelab import Object

POLICIES = Path(__file__).resolve().parent.parent / "policies"
PLAN = "Planner/PlanEvictions"
# Too large for any node as it stands, so that a victim is needed.
GIANT = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "team-000", "name": "giant"},
         "spec": {"priority": 100000, "containers": [{"name": "main", "resources": {"requests": {"cpu": "31"}}}]}}


@dataclass(frozen=True)
class Job:
    rpc: str
    requests: list[Object]  # they take turns; the command asks the first
    words: list[str] = field(default_factory=list)
    piped: str = ""

    def on(self, cluster: str, dry_run: bool = True) -> list[Object]:
        recorded = self.rpc in (PLAN, "Planner/ShutdownPlan")
        return [{**request, "cluster": cluster, **({"dryRun": dry_run} if recorded else {})} for request in self.requests]


def drain(groups: list[list[str]], manner: Object | None = None, flags: tuple[str, ...] = ("--partial",)) -> Job:
    allow = {"barePods": True, "localData": True}
    return Job(PLAN, [{"drain": {"nodes": nodes, **(manner or {"partial": True})}, "allow": allow} for nodes in groups],
               ["plan", "drain", "--force", "--delete-emptydir-data", *flags, *groups[0]])


def rebalance(policy: str) -> Job:
    path = POLICIES / policy
    return Job(PLAN, [{"rebalance": {"policy": path.read_text()}}], ["plan", "rebalance", "--policy", str(path)])


def preempt(dump: Dump) -> Job:
    if dump.pending:
        return Job(PLAN, [{"preempt": {"pods": [pod]}} for pod in dump.pending],
                   ["plan", "preempt", "--pod", dump.pending[0]])
    return Job(PLAN, [{"preempt": {"pods": ["team-000/giant"]}, "objects": [GIANT]}],
               ["plan", "preempt", "--pod", "team-000/giant", "--snapshot", "-"], json.dumps(GIANT))


def planning(dump: Dump) -> dict[str, Job]:
    """What the library, the server and the command line all answer."""
    nodes, few, half = dump.nodes, dump.nodes[:SAMPLE], dump.replicas // 2
    twentieth, taint = nodes[:len(nodes) // 20], "retired=true:NoExecute"
    return {
        "drain 1 node": drain([[node] for node in few]),
        "drain 5%": drain([twentieth]),
        "drain half": drain([nodes[:len(nodes) // 2]]),
        "rolling drain of 20%": drain(
            [nodes[:len(nodes) // 5]], {"rolling": {"afterwards": "AFTERWARDS_REPLACED", "maxUnavailable": "10%"}},
            ("--afterwards", "replaced", "--max-unavailable", "10%")),
        "balance.yaml": rebalance("balance.yaml"),
        "everything.yaml": rebalance("everything.yaml"),
        "consolidate": Job(PLAN, [{"consolidate": {}, "allow": {"runningJobs": True}}],
                           ["plan", "consolidate", "--allow-running-jobs"]),
        "preempt": preempt(dump),
        "scale down by half": Job(PLAN, [{"scaleDown": {"workload": dump.workload, "replicas": half}}],
                                  ["plan", "scale-down", "--workload", dump.workload, "--replicas", str(half)]),
        "taint 5%": Job(PLAN, [{"taints": {"nodes": twentieth, "add": [taint]}}],
                        ["plan", "taints", "--add", taint, *(f"--node={node}" for node in twentieth)]),
        "pressure": Job(PLAN, [{"pressure": {"node": node, "signal": "PRESSURE_SIGNAL_MEMORY"}} for node in few],
                        ["plan", "pressure", "--signal", "memory", "--node", nodes[0]]),
        "ShutdownPlan": Job("Planner/ShutdownPlan", [{"node": node, "gracePeriod": "60s"} for node in few],
                            ["shutdown", "--node", nodes[0], "--grace-period", "60s"]),
        "ExplainPod": Job("Planner/ExplainPod", [{"pod": pod} for pod in dump.running],
                          ["explain", "--pod", dump.running[0]])}


def admit(dump: Dump) -> Job:
    return Job("Planner/Admit", [{"pod": pod, "node": node} for pod, node in zip(dump.running, dump.nodes, strict=False)])
