-- The Postgres schema describes the columns.
CREATE TABLE clusters (
    name       TEXT PRIMARY KEY,
    revision   INTEGER NOT NULL DEFAULT 0,
    epoch      INTEGER NOT NULL DEFAULT 0,
    sequence   INTEGER NOT NULL DEFAULT 0,
    agent      TEXT NOT NULL DEFAULT '',
    heard      INTEGER NOT NULL DEFAULT 0,
    problem    TEXT NOT NULL DEFAULT '',
    last_event INTEGER NOT NULL DEFAULT 0,
    log_bytes  INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE cluster_log (
    cluster  TEXT NOT NULL,
    revision INTEGER NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (cluster, revision)
) STRICT;

CREATE TABLE checkpoints (
    cluster  TEXT NOT NULL,
    revision INTEGER NOT NULL,
    made     INTEGER NOT NULL,
    record   BLOB NOT NULL,
    PRIMARY KEY (cluster, revision)
) STRICT;

CREATE INDEX plans_by_revision ON plans (cluster, revision) WHERE revision > 0;

CREATE TABLE ended_runs (
    plan_id TEXT PRIMARY KEY REFERENCES plans (id) ON DELETE CASCADE,
    run     BLOB NOT NULL
) STRICT;

CREATE TABLE audit_events (
    cluster  TEXT NOT NULL,
    id       INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    plan_id  TEXT NOT NULL,
    caller   TEXT NOT NULL,
    approver TEXT NOT NULL,
    pod      TEXT NOT NULL,
    workload TEXT NOT NULL,
    node     TEXT NOT NULL,
    event    BLOB NOT NULL,
    PRIMARY KEY (cluster, id)
) STRICT;

CREATE INDEX audit_by_kind ON audit_events (cluster, kind, id);
CREATE INDEX audit_by_plan ON audit_events (cluster, plan_id, id);
CREATE INDEX audit_by_caller ON audit_events (cluster, caller, id);
CREATE INDEX audit_by_approver ON audit_events (cluster, approver, id);
CREATE INDEX audit_by_pod ON audit_events (cluster, pod, id);
CREATE INDEX audit_by_workload ON audit_events (cluster, workload, id);
CREATE INDEX audit_by_node ON audit_events (cluster, node, id);
