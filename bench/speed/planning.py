"""Times planning: on a loaded cluster, on a mirrored one, and from a file."""

from __future__ import annotations

import sys
import time

import jobs
from dumps import Dump
from report import megabytes, span, table, times
from rig import Rig, Server, run, typical

# Leaving at once spares Python the freeing of what it read, which Rehome does not do either.
JSON_LOAD = "import json, os, sys; held = json.load(open(sys.argv[1])); os._exit(0)"


def growth(dumps: list[Dump], figures: dict[str, dict[str, float]]) -> dict[str, dict[str, str]]:
    """A column for each two clusters of which one is ten times the other."""
    return {f"{large.name} ÷ {small.name}":
            {job: times(figure / figures[small.name][job]) for job, figure in figures[large.name].items()}
            for small in dumps for large in dumps if len(large.nodes) == 10 * len(small.nodes)}


def library(rig: Rig, dumps: list[Dump]) -> None:
    seconds: dict[str, dict[str, float]] = {}
    for dump in dumps:
        rig.load(dump)
        seconds[dump.name] = {name: rig.library(job) for name, job in jobs.planning(dump).items()}
        seconds[dump.name]["apply one change"] = rig.ask("apply", seconds=rig.seconds)["median"]
    cells = {name: {job: span(figure) for job, figure in column.items()} for name, column in seconds.items()}
    table("Library", cells | growth(dumps, seconds))


def commands(rig: Rig, dumps: list[Dump]) -> None:
    usage = {dump.name: {name: rig.command(job, dump.path) for name, job in jobs.planning(dump).items()} for dump in dumps}
    table("Command: time, peak memory", {
        name: {job: f"{span(used.seconds)}, {megabytes(used.peak_bytes)}" for job, used in column.items()}
        for name, column in usage.items()})
    for title, figure in (("time", "seconds"), ("memory", "peak_bytes")):
        table(f"Command: growth of {title}", growth(dumps, {
            name: {job: getattr(used, figure) for job, used in column.items()} for name, column in usage.items()}))


def _reads(rig: Rig, server: Server, cluster: str, dump: Dump) -> dict[str, str]:
    stored = rig.grpc(server, jobs.PLAN, jobs.planning(dump)["drain 1 node"].on(cluster, dry_run=False))
    plan, named = [{"id": stored["answer"]["plan"]["id"]}], [{"cluster": cluster}]
    reads = {"Planner/Admit": jobs.admit(dump).on(cluster), "History/GetPlan": plan, "History/ReplayPlan": plan,
             "History/ListPlans": named, "History/ListAuditEvents": named, "Clusters/ListClusters": named,
             "Clusters/GetBudgets": named, "Health/Check": []}
    return {"drain 1 node, stored": span(stored["median"]),
            **{rpc.split("/")[1]: span(rig.grpc(server, rpc, requests)["median"]) for rpc, requests in reads.items()}}


def grpc(rig: Rig, dumps: list[Dump]) -> None:
    columns = {}
    for dump in dumps:
        rig.load(dump)
        with rig.server() as server:
            cluster = rig.mirror(server)
            columns[dump.name] = {name: span(rig.grpc(server, job.rpc, job.on(cluster))["median"])
                                  for name, job in jobs.planning(dump).items()} | _reads(rig, server, cluster, dump)
    table("gRPC", columns)


def latency(rig: Rig, dump: Dump) -> None:
    rig.load(dump)
    with rig.server() as server:
        cluster, planning = rig.mirror(server), jobs.planning(dump)
        small = {"health check": jobs.Job("Health/Check", []), "Admit": jobs.admit(dump),
                 **{name: planning[name] for name in ("drain 1 node", "ShutdownPlan", "ExplainPod")}}
        rig.ask("churn", per_second=1000)
        time.sleep(2)
        seen = {name: rig.grpc(server, job.rpc, job.on(cluster), stretch=10) for name, job in small.items()}
        achieved = rig.ask("churn", per_second=0)["achieved"]
        memory = {"at the end": megabytes(server.memory("VmRSS")), "peak": megabytes(server.memory("VmHWM"))}
    table(f"{dump.name}, {achieved:,.0f} changes a second", {
        "median": {name: span(each["median"]) for name, each in seen.items()},
        "p99": {name: span(each["p99"]) for name, each in seen.items()},
        "p99 ÷ health check's": {name: times(each["p99"] / seen["health check"]["p99"]) for name, each in seen.items()}})
    table("Server memory", {dump.name: memory})


def files(rig: Rig, dumps: list[Dump]) -> None:
    columns = {}
    for dump in dumps:
        job, yaml = jobs.drain([dump.nodes[:50]]), dump.path.with_suffix(".yaml")
        if not yaml.exists():
            rig.ask("yaml", **{"from": str(dump.path), "to": str(yaml)})
        rounds = [(run([sys.executable, "-c", JSON_LOAD, dump.path]), rig.command(job, dump.path)) for _ in range(3)]
        (python, ours), from_yaml = (typical(list(runs)) for runs in zip(*rounds, strict=True)), rig.command(job, yaml)
        rig.load(dump)
        columns[f"{dump.name}, {megabytes(dump.path.stat().st_size)}"] = {
            "Python's json.load": span(python.seconds),
            "the command, on JSON": f"{span(ours.seconds)} ({times(python.seconds / ours.seconds)} faster)",
            "of which planning": span(rig.library(job)),
            "its peak memory": megabytes(ours.peak_bytes),
            "the command, on YAML": f"{span(from_yaml.seconds)} ({times(from_yaml.seconds / ours.seconds)} JSON's time)"}
    table("Drain of 50 nodes", columns)
