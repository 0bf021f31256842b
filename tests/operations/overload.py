"""Offer one replica twice the plans that it can serve, and report its memory. Use a release build.

The server is held to one core. Its capacity is first measured with callers that wait for each answer. Then calls
arrive at twice that rate, whatever becomes of them, while an agent syncs and a probe asks for health. Exits 1 if
memory grows, or if anything but RESOURCE_EXHAUSTED turns a call away.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client import Client, Refused
from fault_rig import Rig
from kubelab import Object
from processes import ROOT, Replica

# How much higher the last third's median may be than that of the first, after a minute of warming up.
FLAT = 1.1


def cpu_seconds(replica: Replica) -> float:
    fields = Path(f"/proc/{replica.child.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def plan(client: Client, request: bytes) -> tuple[str, float]:
    start = time.monotonic()
    try:
        list(client.send("PlanEvictions", request, 300))
        return "OK", time.monotonic() - start
    except Refused as refusal:
        return refusal.code.name, time.monotonic() - start


def capacity(client: Client, request: bytes, seconds: float) -> float:
    def keep_calling(end: float) -> int:
        count = 0
        while time.monotonic() < end:
            count += plan(client, request)[0] == "OK"
        return count

    start = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(keep_calling, [start + seconds] * 8)) / (time.monotonic() - start)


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
    served = capacity(client, request, 20)
    start, spent, calls = time.monotonic(), cpu_seconds(replica), []
    with ThreadPoolExecutor(512) as pool:
        watch = pool.submit(keep_watch, replica, agent, start + seconds)
        for number in range(int(2 * served * seconds)):
            time.sleep(max(0, start + number / (2 * served) - time.monotonic()))
            calls.append(pool.submit(plan, client, request))
    took, results, (memory, probes) = time.monotonic() - start, [call.result() for call in calls], watch.result()
    outcomes = Counter(code for code, _ in results)
    warm = memory[len(memory) // 10 :]
    first, last = (statistics.median(part) for part in (warm[: len(warm) // 3], warm[-len(warm) // 3 :]))
    return {
        "requestBytes": len(request),
        "capacityPerSecond": round(served, 1),
        "seconds": round(took),
        "calls": outcomes,
        "coreShare": round((cpu_seconds(replica) - spent) / took, 2),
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
