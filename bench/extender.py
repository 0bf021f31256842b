#!/usr/bin/env python3
"""Run a rebalance on the lab, with kube-scheduler calling Rehome, and count where the replacements land.

    extender.py --rehome target/release/rehome --seeds 1 2 3

One node is shut down first. Its cordon is lifted once the plan is made, so only the extender keeps pods off it.
Exits 1 if fewer than 95% land as planned, or one lands on that node.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))

import gencluster
import outcome
from kubelab import Lab, Object
from rebalance import POLICIES, SETTLE_SECONDS, predicted
from served import CLUSTER, Served, served, total

#: A Job waits ten seconds to replace a pod, and twice as long for each further one.
JOB_BACKOFF_SECONDS = 45


def scheduler_config(rehome: Served) -> Object:
    """As in docs/schedulers.md, less TLS."""
    return {"percentageOfNodesToScore": 100, "extenders": [{
        "urlPrefix": f"http://{rehome.address}/extender/{CLUSTER}", "filterVerb": "filter", "prioritizeVerb": "prioritize",
        "weight": 20, "nodeCacheCapable": True, "ignorable": True, "httpTimeout": "1s"}]}


def emptiest(lab: Lab) -> str:
    pods = Counter(pod["spec"].get("nodeName") for pod in lab.list("Pod"))
    names = [node["metadata"]["name"] for node in lab.list("Node") if not node["spec"].get("taints")]
    return str(min(names, key=lambda name: pods[name]))


def run(lab: Lab, args: argparse.Namespace, seed: int) -> Counter[str]:
    lab.restore(gencluster.Generator(seed, args.nodes, False).build(30 * args.nodes), gencluster.NOW)
    lab.start_controllers()
    lab.start_kubelets()
    with served(args.rehome, lab) as rehome:
        lab.start_scheduler(None if args.without else scheduler_config(rehome))
        closed = emptiest(lab)
        rehome.run("shutdown", "--node", closed, "--grace-period", "30s", "--execute")
        time.sleep(SETTLE_SECONDS)
        before = lab.list("Pod")
        plan = rehome.run("plan", "rebalance", "--policy", str(args.policy))["plan"]
        lab.call("PATCH", f"/api/v1/nodes/{closed}", {"spec": {"unschedulable": False}})
        rehome.run("approve", plan["id"], "--wait")
        time.sleep(JOB_BACKOFF_SECONDS)
        metrics = rehome.metrics()
    after = lab.list("Pod")
    staying = {pod["metadata"]["uid"] for pod in after if outcome.alive(pod)}
    made = [step for step in plan["evictions"] if step["pod"]["uid"] not in staying]
    owners = {pod["metadata"]["uid"]: outcome.owner(pod) for pod in before}
    due = Counter(owners[step["pod"]["uid"]] for step in made if step.get("destination"))
    born = Counter(outcome.owner(pod) for pod in after if pod["metadata"]["uid"] not in owners)
    return Counter({
        "planned": len(plan["evictions"]), "evicted": len(made), **predicted(made, before, after),
        "notYetCreated": (due - born).total(),
        "onClosedNode": sum(pod["spec"].get("nodeName") == closed and pod["metadata"]["uid"] not in owners for pod in after),
        "calls": round(total(metrics, "rehome_call_seconds_count", '"http"')),
        "callMilliseconds": round(1000 * total(metrics, "rehome_call_seconds_sum", '"http"'))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehome", type=Path, required=True, help="the path of its binary")
    parser.add_argument("--policy", type=Path, default=POLICIES / "everything.yaml")
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--without", action="store_true", help="leave the extender out, for comparison")
    args = parser.parse_args()
    sums: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(home)
        try:
            lab.up()
            for seed in args.seeds:
                sums.update(result := run(lab, args, seed))
                print(f"seed {seed}:", dict(result), flush=True)
        finally:
            lab.down()
    replacements = sums["destinations"] - sums["notYetCreated"]
    share = sums["predicted"] / replacements
    print(f"{sums['predicted']} of {replacements} replacements ({share:.1%}) landed as planned,",
          f"and {sums['onClosedNode']} on the node that was shutting down.")
    sys.exit(0 if share >= 0.95 and not sums["onClosedNode"] else 1)


if __name__ == "__main__":
    main()
