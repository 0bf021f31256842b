"""Drain a lab cluster over and over while processes are killed and connections dropped, then check the promises.

Three replicas, two agents, eight callers and Postgres. The seed fixes the faults and their times, though not what
each one interrupts. Exits 1 if a promise is broken.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from client import Client, Code, Refused
from fault_rig import CALLERS, CLUSTER, Rig, await_mirror, ending
from kubelab import Lab, Object
from processes import Process
from relay import Relay
from witness import BUDGETED, NODES, Witness, accepted_evictions, await_health, running_lab

IN_FLIGHT = {"total": 4, "per_workload": 2}
# How many of each in a round of 20. A dead agent stalls the cluster for the longest, so it is the rarest.
FAULTS = {
    "kill a replica": 5,
    "kill the database": 2,
    "kill an agent": 1,
    "drop database connections": 4,
    "drop server connections": 5,
    "drop Kubernetes connections": 3,
}


@dataclass
class Acknowledged:
    """What callers were told."""

    plans: dict[str, Object] = field(default_factory=dict)
    endings: dict[str, str] = field(default_factory=dict)
    events: set[str] = field(default_factory=set)


def text(event: Object) -> str:
    return json.dumps(event, sort_keys=True)


def keep_draining(client: Client, node: str, told: Acknowledged, done: threading.Event) -> None:
    while not done.is_set():
        plan = client.insist("PlanEvictions", cluster=CLUSTER, drain={"nodes": [node]}, request_id=str(uuid.uuid4()))["plan"]
        told.plans[plan["id"]] = plan
        if not plan.get("evictions"):
            done.wait(2)
            continue
        approve(client, plan["id"])
        # Another caller's pod may have landed on the node before the cordon.
        watched = client.insist("WatchPlan", id=plan["id"], enough="plan the node again")
        told.endings[plan["id"]] = watched["progress"]["state"]
        client.insist("CancelPlan", id=plan["id"])  # Lifts the cordon, so that the node fills again.
        ending(client, plan["id"])
        told.events.update(map(text, client.all("ListAuditEvents", "events", cluster=CLUSTER, plan_id=plan["id"])))


def approve(client: Client, plan: str) -> None:
    try:
        client.insist("ApprovePlan", id=plan)
    except Refused as refusal:
        # The answer to an earlier try was lost, and the plan has come to its end since.
        if refusal.code != Code.FAILED_PRECONDITION:
            raise


class Faults:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig, self.dice = rig, random.Random(seed)
        self.restarts: dict[Process, float] = {}

    def inflict(self, count: int, gap: float) -> Counter[str]:
        deck = list(Counter(FAULTS).elements())
        kinds = [kind for _ in range(0, count, len(deck)) for kind in self.dice.sample(deck, len(deck))][:count]
        for kind in kinds:
            self.pass_time(self.dice.expovariate(1 / gap))
            self._action(kind)()
        return Counter(kinds)

    def _action(self, kind: str) -> Callable[[], None]:
        rig, pick = self.rig, self.dice.choice
        return {
            "kill a replica": lambda: self._kill(pick(rig.replicas)),
            "kill the database": lambda: self._kill(rig.postgres),
            "kill an agent": lambda: self._kill(pick(rig.agents)),
            "drop database connections": lambda: self._drop(rig.database_relays),
            "drop server connections": lambda: self._drop(rig.server_relays),
            "drop Kubernetes connections": lambda: self._drop(rig.kubernetes_relays),
        }[kind]

    def _kill(self, process: Process) -> None:
        process.kill()
        self.restarts[process] = time.time() + self.dice.uniform(0, 2)

    def _drop(self, relays: list[Relay]) -> None:
        """Answers are lost for a moment first, so that some calls take effect unknown to their callers."""
        for relay in relays:
            relay.lose_answers()
        self.pass_time(self.dice.uniform(0, 0.5))
        for relay in relays:
            relay.cut()

    def pass_time(self, seconds: float) -> None:
        """Meanwhile start what is down, as a supervisor would."""
        end = time.time() + seconds
        while time.time() < end:
            for process in [self.rig.postgres, *self.rig.replicas, *self.rig.agents]:
                if not process.is_running() and time.time() > self.restarts.get(process, 0):
                    process.start()
                    self.restarts[process] = time.time() + 0.5
            time.sleep(0.05)


def history_faults(client: Client, told: Acknowledged, trail: list[Object]) -> Iterator[str]:
    recorded = {record["id"] for record in client.all("ListPlans", "plans")}
    yield from (f"plan {plan} is missing" for plan in told.plans.keys() - recorded)
    yield from (f"plan {plan} was recorded twice for one request" for plan in recorded - told.plans.keys())
    for plan in told.plans.keys() & recorded:
        if client.insist("GetPlan", id=plan)["plan"] != told.plans[plan]:
            yield f"plan {plan} has changed"
        if not client.insist("ReplayPlan", id=plan).get("identical"):
            yield f"plan {plan} replays differently"
    yield from (f"an event is missing: {event}" for event in told.events - set(map(text, trail)))
    kinds = {(event.get("planId"), event["kind"]) for event in trail}
    for kind in ("PLAN_APPROVED", "PLAN_ENDED", "PLAN_CANCELLED"):
        yield from (f"plan {plan} has no {kind} event" for plan in told.endings if (plan, f"AUDIT_KIND_{kind}") not in kinds)


def cluster_faults(lab: Lab, witness: Witness, trail: list[Object]) -> Iterator[str]:
    def pods(kind: str) -> Counter[str]:
        return Counter(event["pod"]["uid"] for event in trail if event["kind"] == f"AUDIT_KIND_{kind}")

    claimed, evicted = pods("CLAIMED"), pods("EVICTED")
    if not witness.removed or not witness.thread.is_alive():
        yield "the run proves nothing: no pod was evicted, or the watch broke"
    yield from (f"pod {uid} was evicted {count} times" for uid, count in accepted_evictions(lab).items() if count > 1)
    yield from (f"pod {uid} went with no claim on record" for uid in witness.removed - claimed.keys())
    yield from (f"pod {uid} went, and has {evicted[uid]} EVICTED events" for uid in witness.removed if evicted[uid] != 1)
    yield from (f"pod {uid} is on record as evicted, but did not go" for uid in evicted.keys() - witness.removed)
    if witness.most_down > IN_FLIGHT["total"]:
        yield f"{witness.most_down} pods were down at once"
    for workload, down in witness.most_down_of.items():
        if down > (1 if workload in BUDGETED else IN_FLIGHT["per_workload"]):
            yield f"{down} pods of {workload} were down at once"
    yield from (
        f"{node['metadata']['name']} is still cordoned" for node in lab.list("Node") if node["spec"].get("unschedulable")
    )


def run(rig: Rig, lab: Lab, seed: int, count: int, gap: float) -> Object:
    for _ in range(3):
        rig.replica(rig.database(rig.postgres))
    for _ in range(2):
        rig.agent(lab)
    admin, told, done, faults = rig.client(), Acknowledged(), threading.Event(), Faults(rig, seed)
    await_mirror(admin)
    admin.insist("SetBudgets", cluster=CLUSTER, budgets={"in_flight": IN_FLIGHT}, fields=["in_flight"])
    witness, start, pool = Witness(lab), time.time(), ThreadPoolExecutor(len(CALLERS))
    callers = [
        pool.submit(keep_draining, rig.client(name=name), node, told, done)
        for name, node in zip(CALLERS, NODES, strict=False)
    ]
    try:
        inflicted = faults.inflict(count, gap)
    finally:
        done.set()
    while not all(caller.done() for caller in callers):
        faults.pass_time(0.5)
    faults.pass_time(3)
    await_health(lab)
    witness.catch_up(lab)
    trail = admin.all("ListAuditEvents", "events", cluster=CLUSTER)
    broken = [f"a caller failed: {caller.exception()}" for caller in callers if caller.exception()]
    broken += [f"{each.log.name} has a panic" for each in [*rig.replicas, *rig.agents] if "panicked" in each.log.read_text()]
    broken += [*history_faults(admin, told, trail), *cluster_faults(lab, witness, trail)]
    return {
        "seed": seed,
        "seconds": round(time.time() - start),
        "faults": inflicted,
        "plans": len(told.plans),
        "statesWhenCancelled": Counter(told.endings.values()),
        "auditEvents": len(trail),
        "evictions": len(witness.removed),
        "evictionsWhoseAnswerWasLost": sum(each["kind"] == "AUDIT_KIND_EVICTED" and "status" not in each for each in trail),
        "mostDownAtOnce": witness.most_down,
        "broken": broken,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--gap", type=float, default=2.5, help="mean seconds between faults")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs and the database")
    args = parser.parse_args()
    with Rig(args.keep) as rig:
        result = run(rig, rig.enter_context(running_lab(rig.home / "lab")), args.seed, args.faults, args.gap)
    print(json.dumps(result, indent=2))
    return 1 if result["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())
