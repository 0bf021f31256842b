"""Runs each peer on the lab, and Rehome on the same cluster straight after."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jobs
import kubelab
import preempt
import rebalance
from dumps import Dump
from gencluster import NOW
from report import megabytes, span, table, times
from rig import Rig, run

POLICIES = ("balance", "everything")


def _beside(rig: Rig, lab: kubelab.Lab, dump: Dump, binary: Path) -> dict[str, str]:
    subprocess.run([sys.executable, kubelab.__file__, "restore", lab.home, dump.path, "--as-of", NOW], check=True)
    rig.load(dump)
    cells, peak = {}, 0
    for policy in POLICIES:
        theirs = run(rebalance.command("descheduler", binary, rebalance.TRIALS[policy], lab))
        cycle = float(re.findall(r"pass seconds=(\S+)", theirs.printed)[0])
        ours = rig.library(jobs.rebalance(f"{policy}.yaml"))
        cells[f"{policy}.yaml"] = f"{span(ours)} / {span(cycle)} ({times(cycle / ours)})"
        peak = peak or theirs.peak_bytes
    job = jobs.rebalance("balance.yaml")
    with rig.server() as server:
        rig.grpc(server, job.rpc, job.on(rig.mirror(server)))
        memory = {"server's peak memory": server.memory("VmHWM")}
    memory["command's peak memory"] = rig.command(job, dump.path).peak_bytes
    return cells | {name: f"{megabytes(ours)} / {megabytes(peak)} ({times(peak / ours)})" for name, ours in memory.items()}


def descheduler(rig: Rig, dumps: list[Dump], binary: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        lab = kubelab.Lab(home)
        try:
            lab.up()
            table("Rehome / descheduler", {dump.name: _beside(rig, lab, dump, binary) for dump in dumps})
        finally:
            lab.down()


def scheduler(rig: Rig, seed: int) -> None:
    subprocess.run([sys.executable, preempt.__file__, "--rehome", rig.rehome, f"--seed={seed}", "one"], check=False)
