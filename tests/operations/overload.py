"""Offer one replica twice the plans that it can serve, and report its memory. Use a release build.

The server is held to one core. Calls arrive at twice the rate at which it has lately answered them, so the overload
holds even if its share of that core changes. Meanwhile an agent syncs and a probe asks for health. Exits 1 if memory
grows, or if anything but RESOURCE_EXHAUSTED turns a call away.
"""

from __future__ import annotations

import argparse
import bisect
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from client import Client, Refused
from fault_rig import Rig
from kubelab import Object
from processes import ROOT, Replica

# How much higher the last third's median memory may be than the first's, once every place for a call is taken.
FLAT = 1.1
# The seconds over which the server's rate is taken.
WINDOW = 60


def cpu_seconds(replica: Replica) -> float:
    fields = Path(f"/proc/{replica.child.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


class Load:
    def __init__(self, pool: ThreadPoolExecutor, client: Client, request: bytes) -> None:
        self._pool, self._client, self._request = pool, client, request
        self._start = time.monotonic()
        self._served: list[float] = []
        self.is_shedding = False

    def _call(self) -> tuple[str, float]:
        start = time.monotonic()
        try:
            list(self._client.send("PlanEvictions", self._request, 300))
        except Refused as refusal:
            self.is_shedding = True
            return refusal.code.name, time.monotonic() - start
        self._served.append(time.monotonic())
        return "OK", time.monotonic() - start

    def offer(self) -> Future[tuple[str, float]]:
        """Start one call, when it is due."""
        now = time.monotonic()
        served = len(self._served) - bisect.bisect(self._served, now - WINDOW)
        time.sleep(min(now - self._start, WINDOW) / (2 * served) if served else 1)
        return self._pool.submit(self._call)


def keep_watch(replica: Replica, agent: Client, end: float) -> tuple[list[int], Counter[str]]:
    """Once a second: the server's memory, a health check, and an agent's sync and report."""
    memory, outcomes = [], Counter[str]()
    while time.monotonic() < end:
        memory.append(replica.memory())
        try:
            agent.call("SyncCluster", cluster="quiet", agent="one")
            agent.call("ReportSteps", cluster="quiet")
            outcomes["OK" if replica.get("/readyz") == 200 else "NOT_READY"] += 1
        except Refused as refusal:
            outcomes[refusal.code.name] += 1
        time.sleep(1)
    return memory, outcomes


def run(rig: Rig, nodes: int, seconds: int, niceness: int) -> Object:
    one_core = ["nice", f"-n{niceness}", "taskset", "-c", str(max(os.sched_getaffinity(0)))]
    replica = rig.replica(rig.database(rig.postgres), ["--keep-plans=1m"], one_core)
    client, agent = rig.client(replica), rig.client(replica, "agent")
    manifest = subprocess.check_output([sys.executable, ROOT / "lab/gencluster.py", f"--nodes={nodes}"])
    policy = (ROOT / "bench/policies/everything.yaml").read_text()
    request = client.encode("PlanEvictions", manifest, rebalance={"policy": policy}, now="2027-01-01T00:00:00Z")
    with ThreadPoolExecutor(512) as pool:
        load, calls = Load(pool, client, request), []
        while not load.is_shedding:
            load.offer()
        start, spent = time.monotonic(), cpu_seconds(replica)
        watch = pool.submit(keep_watch, replica, agent, start + seconds)
        while time.monotonic() < start + seconds:
            calls.append(load.offer())
        spent = cpu_seconds(replica) - spent
    results, (memory, probes) = [call.result() for call in calls], watch.result()
    outcomes = Counter(code for code, _ in results)
    first, last = (statistics.median(part) for part in (memory[: len(memory) // 3], memory[-len(memory) // 3 :]))
    return {
        "requestBytes": len(request),
        "seconds": seconds,
        "calls": outcomes,
        "coreShare": round(spent / seconds, 2),
        "medianSeconds": {code: round(statistics.median(s for c, s in results if c == code), 3) for code in outcomes},
        "healthAndAgent": probes,
        "peakMiB": replica.memory("VmHWM"),
        "medianMiBByTenth": [
            statistics.median(memory[at * len(memory) // 10 : (at + 1) * len(memory) // 10]) for at in range(10)
        ],
        "holds": last <= first * FLAT and outcomes.keys() == {"OK", "RESOURCE_EXHAUSTED"} and probes.keys() == {"OK"},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--nodes", type=int, default=20, help="of the cluster that each request carries")
    parser.add_argument("--nice", type=int, default=0, help="the server's niceness")
    args = parser.parse_args()
    with Rig() as rig:
        result = run(rig, args.nodes, args.seconds, args.nice)
    print(json.dumps(result, indent=2))
    return 0 if result["holds"] else 1


if __name__ == "__main__":
    sys.exit(main())
