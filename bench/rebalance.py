#!/usr/bin/env python3
"""Run Rehome and the descheduler on the same lab clusters, and compare what each did.

    rebalance.py --results DIR --rehome target/release/rehome --descheduler PATH --seeds 1 2 3

Each run's result is a file in DIR, so an interrupted benchmark resumes. Delete a file to repeat its run.
A tool whose path is not given is not run. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "lab"))

import gencluster
import outcome
import violations
from kubelab import Lab, Object, free_port

POLICIES = Path(__file__).resolve().parent / "policies"
SETTLE_SECONDS = 12
TOOLS = ("descheduler", "rehome")


@dataclass(frozen=True)
class Trial:
    policy: Path
    scheduler: Path | None = None


TRIALS = {
    "balance": Trial(POLICIES / "balance.yaml"),
    "everything": Trial(POLICIES / "everything.yaml"),
    "pack": Trial(POLICIES / "pack.yaml", POLICIES / "scheduler-packing.json"),
    "pack-default": Trial(POLICIES / "pack.yaml")}


def command(tool: str, binary: Path, trial: Trial, lab: Lab) -> list[str]:
    if tool == "descheduler":
        return [str(binary), f"--policy-config-file={trial.policy}", f"--client-connection-kubeconfig={lab.kubeconfig}",
                "--client-connection-qps=1000", "--client-connection-burst=1000", "--disable-metrics",
                "--bind-address=127.0.0.1", f"--secure-port={free_port()}"]
    scheduler = ["--scheduler-config", str(trial.scheduler)] if trial.scheduler else []
    return [str(binary), "plan", "rebalance", "--policy", str(trial.policy), *scheduler, "-o", "json",
            "--database", str(lab.home / f"{time.time_ns()}.db")]


def evictions(response: str) -> list[Object]:
    return list(json.JSONDecoder().raw_decode(response)[0]["plan"].get("evictions", []))


def predicted(steps: list[Object], before: list[Object], after: list[Object]) -> Object:
    """How many replacements landed where the plan put a replacement of their workload."""
    owners = {pod["metadata"]["uid"]: outcome.owner(pod) for pod in before}
    planned = Counter((owners[step["pod"]["uid"]], step["destination"]) for step in steps if step.get("destination"))
    born = Counter((outcome.owner(pod), pod["spec"].get("nodeName"))
                   for pod in after if pod["metadata"]["uid"] not in owners)
    return {"destinations": planned.total(), "predicted": (planned & born).total()}


def left_behind(before: list[Object], after: list[Object]) -> int:
    """Evictions from nodes that did not end empty."""
    staying = {pod["metadata"]["uid"] for pod in after if outcome.alive(pod)}
    in_use = {pod["spec"].get("nodeName") for pod in after
              if outcome.alive(pod) and not outcome.owner(pod).startswith("DaemonSet")}
    return sum(outcome.alive(pod) and pod["metadata"]["uid"] not in staying and pod["spec"].get("nodeName") in in_use
               for pod in before)


def run(lab: Lab, tool: str, binary: Path, name: str, seed: int, stem: Path) -> Object:
    trial = TRIALS[name]
    lab.restore(gencluster.Generator(seed, 100, False).build(3000), gencluster.NOW)
    lab.start_controllers()
    lab.start_kubelets()
    lab.start_scheduler(json.loads(trial.scheduler.read_text()) if trial.scheduler else None)
    time.sleep(SETTLE_SECONDS)
    before, words, printed = lab.list("Pod"), command(tool, binary, trial, lab), stem.with_suffix(".out")
    acting = ["sh", "-c", 'exec "$@" > "$0"', str(printed), *words, *(["--execute"] if tool == "rehome" else [])]
    with stem.with_suffix(".log").open("w") as log:
        seen = json.loads(subprocess.run([sys.executable, outcome.__file__, str(lab.home), "--", *acting],
                                         stdout=subprocess.PIPE, stderr=log, cwd=lab.home, check=True).stdout)
    if seen["exit"] not in (0, 3):
        raise RuntimeError(f"{tool} failed: see {log.name}")
    nodes, after = lab.list("Node"), lab.list("Pod")
    stem.with_suffix(".after.gz").write_bytes(gzip.compress(json.dumps({"items": nodes + after}).encode(), 1))
    result = {
        **{key: seen[key] for key in ("seconds", "evictions", "evictedAgain", "returnedToSameNode", "workloadsFullyDown")},
        "leftPending": max(0, seen["after"]["pending"] - seen["before"]["pending"]),
        "pointsOverHotBefore": seen["before"]["pointsOverHot"], "pointsOverHot": seen["after"]["pointsOverHot"],
        "nodesEmptied": seen["after"]["emptyNodes"] - seen["before"]["emptyNodes"]}
    if name == "everything":
        left = violations.count(nodes, after, time.time())
        result |= {"violations": sum(left.values()), **{f"violations.{kind}": number for kind, number in left.items()}}
    if name.startswith("pack"):
        result["evictionsThatEmptiedNothing"] = left_behind(before, after)
    if tool == "rehome":
        result |= predicted(evictions(printed.read_text()), before, after)
    if tool == "rehome" and name == "balance":
        again = subprocess.run([*words, "--steer"], env={**os.environ, "KUBECONFIG": str(lab.kubeconfig)},
                               capture_output=True, text=True, check=False)
        result["secondPlan"] = len(evictions(again.stdout))
    return result


def targets(name: str, theirs: Counter[str], ours: Counter[str]) -> Iterator[tuple[str, bool]]:
    if name == "balance":
        yield "at most half its evictions", 2 * ours["evictions"] <= theirs["evictions"]
        yield "pointsOverHot no higher", ours["pointsOverHot"] <= theirs["pointsOverHot"]
        yield "a second plan is at most 5% of the first", 20 * ours["secondPlan"] <= ours["evictions"]
    if name == "everything":
        yield "at most half its pointsOverHot", 2 * ours["pointsOverHot"] <= theirs["pointsOverHot"]
        yield "no more violations left", ours["violations"] <= theirs["violations"]
    if name == "pack":
        yield "as many nodes emptied", ours["nodesEmptied"] >= theirs["nodesEmptied"]
        yield "half the evictions for each", (
            2 * ours["evictions"] * theirs["nodesEmptied"] <= theirs["evictions"] * ours["nodesEmptied"])
    if name == "pack-default":
        yield "every eviction empties a node", not ours["evictionsThatEmptiedNothing"]
    for harm in ("evictedAgain", "leftPending", "workloadsFullyDown"):
        yield f"no {harm}", not ours[harm]
    yield "at most 1% back on the same node", 100 * ours["returnedToSameNode"] <= ours["evictions"]


def report(name: str, results: dict[str, list[Object]]) -> bool:
    """Print the sums over the seeds. Whether every target is met."""
    sums: dict[str, Counter[str]] = {tool: Counter() for tool in TOOLS}
    for tool, runs in results.items():
        for result in runs:
            sums[tool].update(result)
    print(f"\n{name:32}", *(f"{tool:>12}" for tool in TOOLS))
    for figure in {**sums["descheduler"], **sums["rehome"]}:
        print(f"  {figure:30}", *(f"{round(sums[tool][figure]) if figure in sums[tool] else '':>12}" for tool in TOOLS))
    verdicts = list(targets(name, sums["descheduler"], sums["rehome"])) if all(sums.values()) else []
    for target, met in verdicts:
        print(f"  {'met   ' if met else 'MISSED'} {target}")
    return all(met for _, met in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, required=True, help="the folder that keeps each run's result")
    for tool in TOOLS:
        parser.add_argument(f"--{tool}", type=Path, help="the path of its binary")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--trials", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    files = {(name, tool, seed): args.results.resolve() / f"{name}-{tool}-{seed}.json"
             for seed in args.seeds for name in args.trials for tool in TOOLS}
    with tempfile.TemporaryDirectory() as home:
        lab = Lab(home)
        try:
            for (name, tool, seed), file in files.items():
                if (binary := getattr(args, tool)) and not file.exists():
                    if not lab.state:
                        lab.up()
                    file.write_text(json.dumps(run(lab, tool, binary.resolve(), name, seed, file)))
                    print(file.stem, file.read_text(), file=sys.stderr)
        finally:
            lab.down()

    def complete(name: str, tool: str) -> list[Object]:
        paths = [files[name, tool, seed] for seed in args.seeds]
        return [json.loads(path.read_text()) for path in paths] if all(map(Path.exists, paths)) else []

    met = [report(name, {tool: complete(name, tool) for tool in TOOLS}) for name in args.trials]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
