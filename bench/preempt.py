#!/usr/bin/env python3
"""Have Rehome and kube-scheduler preempt on the same lab cluster, and compare their answers and their time.

    preempt.py --rehome target/release/rehome one
    preempt.py --rehome target/release/rehome many --trace DIR

Both are timed by their own metrics. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))

import gencluster
import tracecluster
from kubelab import Lab, Object, wait_until
from served import Served, series, served, total

DECISIONS = 30
PODS = "/api/v1/namespaces/team-000/pods"
POST_FILTER = ("scheduler_framework_extension_point_duration_seconds", '"PostFilter"')
#: The scheduler has done what it can once it has neither bound nor preempted for this long.
QUIET_SECONDS = 30


@dataclass
class Result:
    seconds: float
    placed: int
    victims: float
    top_priority: int


def key(metadata: Object) -> str:
    return f"{metadata['namespace']}/{metadata['name']}"


def mean(metrics: Counter[str], name: str, *labels: str) -> float:
    return total(metrics, f"{name}_sum", *labels) / total(metrics, f"{name}_count", *labels)


def scheduler_metrics(lab: Lab) -> Counter[str]:
    return series(lab.scheduler_get("/metrics")[1])


def ask(rehome: Served, pods: list[str], priorities: dict[str, int]) -> tuple[Result, int]:
    """Rehome's answer with the mean time of its whole call, and for how many pods it is unproven."""
    words = ["plan", "preempt", "--dry-run", *(f"--pod={pod}" for pod in pods)]
    before = rehome.metrics()
    plan = [rehome.run(*words) for _ in range(DECISIONS)][-1]["plan"]
    victims = [priorities[key(step["pod"])] for step in plan.get("evictions", [])]
    seconds = mean(rehome.metrics() - before, "rehome_call_seconds", "PlanEvictions")
    unproven = sum(warning["code"].endswith("UNPROVEN") for warning in plan.get("warnings", []))
    return Result(seconds, len(plan.get("placements", [])), len(victims), max(victims)), unproven


def create(lab: Lab, name: str) -> None:
    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "12", "memory": "16Gi"}}}
    pod = {"metadata": {"name": name}, "spec": {"priorityClassName": "vital", "containers": [container]}}
    code, body = lab.call("POST", PODS, pod)
    if code != 201:
        raise RuntimeError(f"creating {name}: {body}")


def nominate(lab: Lab, name: str) -> str:
    """The node that the scheduler picks for a new pod, which is then deleted. No kubelet runs, so victims stay."""
    def nominated() -> str:
        return str(lab.call("GET", f"{PODS}/{name}")[1]["status"].get("nominatedNodeName", ""))

    def victims() -> list[Object]:
        return [pod for pod in lab.list("Pod", f"resourceVersion=0&fieldSelector=spec.nodeName%3D{node}")
                if "deletionTimestamp" in pod["metadata"]]

    create(lab, name)
    wait_until(lambda: bool(nominated()), "a nomination")
    node = nominated()
    wait_until(lambda: bool(victims()), "its victims")
    lab.call("DELETE", f"{PODS}/{name}")
    return node


def one(lab: Lab, binary: Path, items: list[Object], priorities: dict[str, int]) -> dict[str, bool]:
    """One large pod on a full cluster."""
    lab.restore(items, gencluster.NOW)
    create(lab, "large")
    with served(binary, lab) as rehome:
        ours, unproven = ask(rehome, ["team-000/large"], priorities)
    lab.call("DELETE", f"{PODS}/large")
    lab.start_scheduler()
    nodes = {nominate(lab, f"large-{index}") for index in range(DECISIONS)}
    metrics = scheduler_metrics(lab)
    victims = [pod for pod in lab.list("Pod", "resourceVersion=0") if "deletionTimestamp" in pod["metadata"]]
    tops = [max(pod["spec"]["priority"] for pod in victims if pod["spec"]["nodeName"] == node) for node in nodes]
    theirs = Result(mean(metrics, *POST_FILTER), 1, mean(metrics, "scheduler_preemption_victims"), min(tops))
    show(theirs, ours, unproven)
    print(f"The highest priority among the scheduler's victims ran from {min(tops)} to {max(tops)}.")
    return {"20 times faster": 20 * ours.seconds <= theirs.seconds,
            "no higher priority than its best decision": ours.top_priority <= theirs.top_priority,
            "half its victims, or proof that no fewer will do": 2 * ours.victims <= theirs.victims or not unproven}


def many(lab: Lab, binary: Path, items: list[Object], priorities: dict[str, int]) -> dict[str, bool]:
    """Every pending pod of priority 1000. Other pending pods are left out, so the scheduler spends no time on them."""
    pending = {key(item["metadata"]) for item in items if item["kind"] == "Pod" and "nodeName" not in item["spec"]}
    wanted = {pod for pod in pending if priorities[pod] == 1000}
    lab.restore([item for item in items if item["kind"] != "Pod" or key(item["metadata"]) not in pending - wanted],
                gencluster.NOW)
    with served(binary, lab) as rehome:
        ours, unproven = ask(rehome, sorted(wanted), priorities)
    lab.start_kubelets()
    lab.start_scheduler()

    def progress(metrics: Counter[str]) -> tuple[float, float]:
        return (total(metrics, "scheduler_schedule_attempts_total", '"scheduled"'),
                total(metrics, "scheduler_preemption_victims_sum"))

    # Attempts after the last that achieved something are not counted.
    metrics, changed = scheduler_metrics(lab), time.time()
    while time.time() - changed < QUIET_SECONDS:
        time.sleep(1)
        if progress(latest := scheduler_metrics(lab)) != progress(metrics):
            metrics, changed = latest, time.time()
    bound = {key(pod["metadata"]) for pod in lab.list("Pod") if "nodeName" in pod["spec"]}
    victims = [priorities[pod] for pod in priorities.keys() - pending - bound]
    seconds = total(metrics, "scheduler_scheduling_attempt_duration_seconds_sum")
    theirs = Result(seconds, len(wanted & bound), len(victims), max(victims))
    print(f"{len(wanted)} pods are pending. The scheduler made {total(metrics, 'scheduler_schedule_attempts_total'):.0f}",
          f"attempts, and spent {total(metrics, POST_FILTER[0] + '_sum', POST_FILTER[1]):.2f} s of them in PostFilter.")
    show(theirs, ours, unproven)
    return {"as many placed": ours.placed >= theirs.placed,
            "fewer victims for each": ours.victims * theirs.placed < theirs.victims * ours.placed,
            "a twentieth of its time": 20 * ours.seconds <= theirs.seconds}


def show(theirs: Result, ours: Result, unproven: int) -> None:
    print(f"{'':16}{'ms':>10}{'placed':>10}{'victims':>10}{'for each':>10}{'top priority':>14}")
    for tool, result in (("kube-scheduler", theirs), ("rehome", ours)):
        print(f"{tool:16}{1000 * result.seconds:10.1f}{result.placed:10}{result.victims:10.1f}"
              f"{result.victims / result.placed:10.2f}{result.top_priority:14}")
    print(f"Rehome took 1/{theirs.seconds / ours.seconds:.0f} of the time. {unproven} of its answers are unproven.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehome", type=Path, required=True, help="the path of its binary")
    parser.add_argument("--seed", type=int, default=1)
    trials = parser.add_subparsers(dest="trial", required=True)
    trials.add_parser("one", help=one.__doc__).add_argument("--nodes", type=int, default=1000)
    trials.add_parser("many", help=many.__doc__).add_argument(
        "--trace", type=Path, required=True, help="the folder that lab/tracecluster.py reads")
    args = parser.parse_args()
    if args.trial == "one":
        trial, items = one, gencluster.Generator(args.seed, args.nodes, True).build(60 * args.nodes)
    else:
        trial, items = many, tracecluster.build(args.trace, args.seed)
    priorities = {key(item["metadata"]): item["spec"]["priority"] for item in items if item["kind"] == "Pod"}
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(home)
        try:
            lab.up()
            verdicts = trial(lab, args.rehome, items, priorities)
        finally:
            lab.down()
    for target, met in verdicts.items():
        print("met   " if met else "MISSED", target)
    sys.exit(0 if all(verdicts.values()) else 1)


if __name__ == "__main__":
    main()
