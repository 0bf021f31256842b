"""Times the store: plans written beside pgbench's inserts, and queries as the history grows."""

from __future__ import annotations

import math
import re
import sqlite3
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import urlsplit

import jobs
from dumps import Dump
from kubelab import Object
from report import span, table, times
from rig import Rig, run

CALLERS = 32
EVENTS = (10_000, 1_000_000)
OLD_PLAN = "00000000-0000-7000-8000-"
# Copies of a real event and a real plan. A filter fills its page, or finds the same rows, at either size.
GROW = f"""
WITH RECURSIVE serial(n) AS (SELECT {{first}} UNION ALL SELECT n + 1 FROM serial WHERE n < {{last}})
INSERT INTO audit_events (cluster, id, kind, plan_id, caller, approver, pod, workload, node, event)
SELECT cluster, n, kind, '{OLD_PLAN}' || (100000000000 + n / 10), 'caller-' || (n % 10), approver,
       'team/pod-' || (n / 4), 'deployment/team/app-' || (n % 50), 'node-' || (n % 47), event
FROM serial, (SELECT * FROM audit_events ORDER BY id DESC LIMIT 1) AS model;
WITH RECURSIVE serial(n) AS (SELECT {{first}} / 10 + 1 UNION ALL SELECT n + 1 FROM serial WHERE n < {{last}} / 10)
INSERT INTO plans (id, cluster, caller, intent, state, revision, digest, summary, body, objects, steps)
SELECT '{OLD_PLAN}' || (100000000000 + n), cluster, 'caller-' || (n % 10), intent, state, revision, digest, summary,
       body, objects, steps
FROM serial, (SELECT * FROM plans ORDER BY id DESC LIMIT 1) AS model;
"""
QUERIES: dict[str, tuple[str, Object]] = {
    "audit, newest": ("ListAuditEvents", {}),
    "audit of a pod": ("ListAuditEvents", {"pod": "team/pod-77"}),
    "audit of a workload": ("ListAuditEvents", {"workload": "Deployment/team/app-7"}),
    "audit of a node": ("ListAuditEvents", {"node": "node-7"}),
    "audit of a plan": ("ListAuditEvents", {"planId": f"{OLD_PLAN}100000000077"}),
    "audit of a caller": ("ListAuditEvents", {"caller": "caller-7"}),
    "audit before a time": ("ListAuditEvents", {"endTime": "2001-01-01T00:00:00Z"}),
    "plans, newest": ("ListPlans", {}),
    "plans of a caller": ("ListPlans", {"caller": "caller-7"})}


def psql(url: str, sql: str) -> str:
    return run(["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql, url]).printed


@contextmanager
def scratch_database(server_url: str) -> Iterator[str]:
    name = f"rehome_bench_{uuid.uuid4().hex}"
    psql(server_url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        psql(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def _shrink_by_one(dump: Dump) -> jobs.Job:
    return jobs.Job(jobs.PLAN, [{"scaleDown": {"workload": dump.workload, "replicas": dump.replicas - 1}}])


def _pgbench(url: str, row_bytes: int, seconds: float) -> float:
    psql(url, "CREATE TABLE peer (id BIGSERIAL PRIMARY KEY, body BYTEA); ALTER TABLE peer ALTER body SET STORAGE EXTERNAL")
    printed = run(["pgbench", "-n", "-M", "prepared", "-j", "2", f"--client={CALLERS}", f"--time={math.ceil(seconds)}",
                   "-f", "-", url], f"INSERT INTO peer (body) VALUES ('\\x{'a5' * row_bytes}')").printed
    return float(re.findall(r"tps = ([\d.]+)", printed)[0])


def writes(rig: Rig, dump: Dump, postgres: str) -> None:
    rig.load(dump)
    columns = {}
    for name, job in {"one eviction": _shrink_by_one(dump), "drain of a node": jobs.planning(dump)["drain 1 node"]}.items():
        with scratch_database(postgres) as url:
            with rig.server(url) as server:
                ours = rig.grpc(server, job.rpc, job.on(rig.mirror(server), dry_run=False), 10, CALLERS)["rate"]
            size = int(psql(url, "SELECT avg(pg_column_size(plans.*))::int FROM (SELECT * FROM plans LIMIT 999) AS plans"))
            theirs = _pgbench(url, size, 10 * rig.seconds)
        columns[name] = {"bytes in a row": f"{size:,}", "Rehome's plans a second": f"{ours:,.0f}",
                         "pgbench's rows a second": f"{theirs:,.0f}", "ratio": times(ours / theirs)}
    table(f"Stored plans, {CALLERS} callers", columns)


def _queries(rig: Rig, dump: Dump, url: str, execute: Callable[[str], object]) -> dict[str, str]:
    seconds: list[dict[str, float]] = []
    with rig.server(url) as server:
        cluster = rig.mirror(server)
        approved = {**jobs.drain([dump.nodes[:1]]).on(cluster, dry_run=False)[0], "approve": True}
        rig.grpc(server, jobs.PLAN, [approved], stretch=0)
        for first, last in zip((0, *EVENTS), EVENTS, strict=False):
            execute(GROW.format(first=first + 1, last=last))
            seconds.append({name: rig.grpc(server, f"History/{rpc}", [{"cluster": cluster, **fields}])["median"]
                            for name, (rpc, fields) in QUERIES.items()})
            old = [{"id": f"{OLD_PLAN}100000000077"}]
            seconds[-1]["one plan"] = rig.grpc(server, "History/GetPlan", old)["median"]
    few, many = seconds
    return {name: f"{span(few[name])} → {span(many[name])} ({times(many[name] / few[name])})" for name in few}


def queries(rig: Rig, dump: Dump, postgres: str | None) -> None:
    rig.load(dump)
    with tempfile.TemporaryDirectory() as home:
        def execute(sql: str) -> None:
            with closing(sqlite3.connect(f"{home}/rehome.db", timeout=60)) as database:
                database.executescript(sql)

        columns = {"SQLite": _queries(rig, dump, f"sqlite://{home}/rehome.db", execute)}
    if postgres:
        with scratch_database(postgres) as url:
            columns["Postgres"] = _queries(rig, dump, url, partial(psql, url))
    table(f"{EVENTS[0]:,} → {EVENTS[1]:,} events", columns)
