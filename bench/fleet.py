#!/usr/bin/env python3
"""Drain, roll and consolidate lab clusters, and compare with kubectl drain and the descheduler.

    fleet.py target/release/rehome drain
    fleet.py target/release/rehome roll
    fleet.py target/release/rehome surge
    fleet.py target/release/rehome consolidate --descheduler-results DIR      # as rebalance.py left them
    fleet.py target/release/rehome trace --trace DIR                          # needs no lab

The commands' progress goes to standard error. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))

import gencluster
import replace_node
import tracecluster
from kubelab import CONTROLLERS, Lab, Object, Objects, wait_until
from outcome import Witness, alive, amount, owner, ready

START_SECONDS, STOP_SECONDS = 1, 0.5
TEN = [f"node-{index:05}" for index in range(10)]
AS_KUBECTL = ["--ignore-daemonsets", "--delete-emptydir-data", "--force"]
Targets = Iterator[tuple[str, bool]]


def is_tenant(pod: Object) -> bool:
    return alive(pod) and not owner(pod).startswith("DaemonSet")


def was_evicted(pod: Object) -> bool:
    is_marked = any(each.get("reason") == "EvictionByEvictionAPI" for each in pod["status"].get("conditions", []))
    return is_marked and pod["status"]["phase"] != "Failed"


def generated(seed: int, drainable: bool) -> Objects:
    words = [sys.executable, gencluster.__file__, f"--seed={seed}", *(["--drainable"] if drainable else [])]
    return list(json.loads(subprocess.check_output(words))["items"])


@dataclass
class Bench:
    lab: Lab
    args: argparse.Namespace

    def start(self, items: Objects, *controllers: str) -> None:
        if not self.lab.state:
            self.lab.up()
        self.lab.restore(items, gencluster.NOW)
        self.lab.start_controllers(",".join([CONTROLLERS, *controllers]))
        self.lab.start_kubelets(START_SECONDS, STOP_SECONDS)
        self.lab.start_scheduler()
        self.settle(Witness(self.lab))

    def settle(self, witness: Witness) -> None:
        wait_until(lambda: time.time() - witness.last_event > 8, "the pods to settle")

    def execute(self, *words: str) -> list[str]:
        return [str(self.args.rehome.resolve()), "plan", *words, "--execute", "-o", "json"]

    def measure(self, title: str, *stages: list[list[str]], lone: str = "") -> Object:
        """Run each stage's commands side by side. `lone` is the owner of one replica that must never be down."""
        # A restore brings pods back under their old UIDs, so no ledger may outlast one.
        env = {**os.environ, "KUBECONFIG": str(self.lab.kubeconfig), "HOME": str(self.lab.home),
               "REHOME_DATABASE": str(self.lab.home / f"rehome-{time.time_ns()}.db")}
        witness = Witness(self.lab)
        if lone:
            witness.replicated.add(lone)
        with tempfile.TemporaryFile("w+") as printed:
            started, codes = time.time(), []
            for stage in stages:
                processes = [subprocess.Popen(words, env=env, stdout=printed) for words in stage]
                try:
                    codes += [process.wait() for process in processes]
                finally:
                    for process in processes:
                        process.kill()
            seconds = time.time() - started
            printed.seek(0)
            answer = printed.read()
        self.settle(witness)
        plan = json.JSONDecoder().raw_decode(answer)[0]["plan"] if answer.startswith("{") else {}
        before, after = [list(filter(is_tenant, pods)) for pods in (witness.before.values(), self.lab.list("Pod"))]
        gone = [uid for uid in witness.removed if was_evicted(witness.latest[uid])]
        homes, new_homes = (Counter(pod["spec"].get("nodeName") for pod in pods) for pods in (before, after))
        result = {"exit": max(codes), "seconds": round(seconds, 1), "pods": len(before), "evictions": len(gone),
                  "evictedAgain": sum(uid not in witness.before for uid in gone),
                  "workloadsFullyDown": len(witness.outages), "leftPending": new_homes[None] - homes[None],
                  "nodesEmptied": len(set(homes) - set(new_homes) - {None}),
                  "blockers": [each["pod"]["name"] for each in plan.get("skipped", []) if each.get("blocking")]}
        print(f"{title}: {json.dumps(result)}", flush=True)
        return {**result, "plan": plan}

    def longest_chain(self) -> float:
        """The least time in which the budgets let the ten nodes' pods go. The last of a chain need only stop."""
        leaving = Counter(pod["metadata"]["labels"]["app"] for pod in self.lab.list("Pod")
                          if ready(pod) and pod["spec"]["nodeName"] in TEN)
        allowed: dict[str, int] = {budget["metadata"]["name"]: budget["status"]["disruptionsAllowed"]
                                   for budget in self.lab.list("PodDisruptionBudget")}
        return max((math.ceil(leaving[app] / lanes) - 1) * (START_SECONDS + STOP_SECONDS * str(app).startswith("sta"))
                   + STOP_SECONDS for app, lanes in allowed.items() if lanes)


def drain(bench: Bench) -> Targets:
    ways = {"one kubectl": [[["kubectl", "drain", *TEN, *AS_KUBECTL]]],
            "ten kubectls": [[["kubectl", "cordon", *TEN]], [["kubectl", "drain", node, *AS_KUBECTL] for node in TEN]],
            "advisory": [[bench.execute("drain", *TEN, *AS_KUBECTL, "--placement=advisory")]],
            "required": [[bench.execute("drain", *TEN, *AS_KUBECTL)]]}
    results = {}
    for way, stages in ways.items():
        bench.start(generated(bench.args.seeds[0], True))
        chain = bench.longest_chain()
        results[way] = bench.measure(way, *stages)
    one, ten, ours = (results[way]["seconds"] for way in ("one kubectl", "ten kubectls", "advisory"))
    print(f"the budgets' longest chain: {chain} s")
    yield "all ten nodes emptied", results["advisory"]["nodesEmptied"] == len(TEN) and results["advisory"]["exit"] == 0
    yield "4 times one kubectl and twice ten, or within 20% of the chain", ours <= max(min(one / 4, ten / 2), 1.2 * chain)
    yield "no pod evicted twice", not results["advisory"]["evictedAgain"] and not results["required"]["evictedAgain"]
    yield "none left Pending by default", results["required"]["leftPending"] <= 0


def roll(bench: Bench) -> Targets:
    """Crash loops are mended first, or a workload's last ready replica would rightly block its node."""
    for seed in bench.args.seeds:
        looping = {"reason": "CrashLoopBackOff"}
        bench.start([item for item in generated(seed, True) if not any(
            each["state"].get("waiting") == looping for each in item.get("status", {}).get("containerStatuses", [])
            if not owner(item).startswith("DaemonSet"))], "daemonset")
        then = shlex.join([sys.executable, replace_node.__file__, str(bench.lab.home)])
        result = bench.measure(f"roll, seed {seed}", [bench.execute(
            "drain", "--selector=pool", *AS_KUBECTL, "--max-unavailable=10", "--afterwards=replaced", "--then", then,
            "--let-pods-wait")])
        old = [node for node in bench.lab.list("Node") if not node["metadata"]["name"].endswith("-new")]
        yield f"every node replaced ({len(old)} left)", not old and result["exit"] == 0
        yield (f"at most 1.05 evictions for each pod ({result['evictions'] / result['pods']:.3f})",
               result["evictions"] <= 1.05 * result["pods"])
        yield "no replicated workload fully down", not result["workloadsFullyDown"]


def surge(bench: Bench) -> Targets:
    out = gencluster.Generator(1, 0, False)
    out.hosts = [gencluster.Host(node, "general", "zone-a", 1, False) for node in TEN[:2]]
    wiki = gencluster.Workload("Deployment", "team-000", "wiki", 1, 500, 512)
    out.build(0)
    out.add_pods(wiki, out.hosts[:1])
    out.add("policy/v1", "PodDisruptionBudget", "wiki", wiki.namespace, {"generation": 1},
            spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "wiki"}}})
    bench.start(out.items, "deployment")
    [pod] = filter(is_tenant, bench.lab.list("Pod"))
    result = bench.measure("surge", [bench.execute("drain", pod["spec"]["nodeName"], "--surge")], lone=owner(pod))
    yield "the lone replica moved", result["exit"] == 0 and result["nodesEmptied"] == 1
    yield "it never had zero ready pods", not result["workloadsFullyDown"]
    yield "its count is restored", [each["spec"]["replicas"] for each in bench.lab.list("Deployment")] == [1]


def consolidate(bench: Bench) -> Targets:
    ours: Counter[str] = Counter()
    for seed in bench.args.seeds:
        bench.start(generated(seed, False))
        result = bench.measure(f"consolidate, seed {seed}", [bench.execute("consolidate", "--allow-running-jobs")])
        ours.update({figure: max(0, result[figure]) for figure in ("nodesEmptied", "leftPending", "exit")})
    yield "every plan ran to its end", not ours["exit"]
    yield "no pod left Pending", not ours["leftPending"]
    if folder := bench.args.descheduler_results:
        theirs = sum(json.loads((folder / f"pack-descheduler-{seed}.json").read_text())["nodesEmptied"]
                     for seed in bench.args.seeds)
        yield f"twice the descheduler's nodes ({ours['nodesEmptied']} to {theirs})", ours["nodesEmptied"] >= 2 * theirs


def trace(bench: Bench) -> Targets:
    """The bounds keep, for one resource at a time, only the nodes that its total requests need."""
    items = tracecluster.build(bench.args.trace, bench.args.seeds[0], 4000)
    nodes = {item["metadata"]["name"]: item["status"]["allocatable"] for item in items if item["kind"] == "Node"}
    pods = [item["spec"] for item in items if item["kind"] == "Pod" and "nodeName" in item["spec"]]

    def least_kept(resource: str, price: Callable[[Object], float]) -> float:
        wanted = sum(amount(pod["containers"][0]["resources"]["requests"].get(resource, "0")) for pod in pods)
        kept = 0.0
        for size, cost in sorted(((amount(node[resource]), price(node)) for node in nodes.values() if resource in node),
                                 key=lambda each: each[1] / each[0]):
            kept, wanted = kept + cost * min(1, wanted / size), max(0, wanted - size)
        return kept

    prices: dict[str, Callable[[Object], float]] = {"CPUs": lambda node: amount(node["cpu"]), "nodes": lambda _: 1}
    for unit, price in prices.items():
        flags = [f"--price={name}={price(node)}" for name, node in nodes.items()]
        started = time.time()
        answer = subprocess.check_output(
            [bench.args.rehome.resolve(), "plan", "consolidate", *flags, "--snapshot=-", "-o", "json"],
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode())
        summary, total = json.loads(answer)["plan"]["summary"], sum(map(price, nodes.values()))
        bound = math.floor(total - max(least_kept(each, price) for each in ("cpu", "memory", tracecluster.GPU)))
        print(f"{summary['headline']} ({time.time() - started:.1f} s)")
        yield f"{summary['saved']:.0f} of {total:.0f} {unit} saved; total requests allow {bound}", summary["saved"] <= bound


def main() -> None:
    trials = {trial.__name__: trial for trial in (drain, roll, surge, consolidate, trace)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rehome", type=Path, help="the path of its binary")
    parser.add_argument("trial", choices=list(trials))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="drain and trace use only the first")
    parser.add_argument("--descheduler-results", type=Path, help="the results folder of rebalance.py")
    parser.add_argument("--trace", type=Path, help="the folder that holds the trace's CSV files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        bench, missed = Bench(Lab(home), args), False
        try:
            for target, met in trials[args.trial](bench):
                print(f"  {'met   ' if met else 'MISSED'} {target}", flush=True)
                missed |= not met
        finally:
            bench.lab.down()
    sys.exit(missed)


if __name__ == "__main__":
    main()
