-- Times are milliseconds since 1970, by the database's clock. Every writer of a cluster first locks its row here.
CREATE TABLE clusters (
    name       TEXT COLLATE "C" PRIMARY KEY,
    revision   BIGINT NOT NULL DEFAULT 0,
    epoch      BIGINT NOT NULL DEFAULT 0,
    sequence   BIGINT NOT NULL DEFAULT 0,  -- of the epoch's latest sync
    agent      TEXT NOT NULL DEFAULT '',   -- empty once it has left
    heard      BIGINT NOT NULL DEFAULT 0,
    problem    TEXT NOT NULL DEFAULT '',
    last_event BIGINT NOT NULL DEFAULT 0,  -- the id of the latest audit event
    log_bytes  BIGINT NOT NULL DEFAULT 0   -- written since the latest checkpoint
);

-- Changes to a cluster's trimmed objects and to its ledger; JSON, zstd.
CREATE TABLE cluster_log (
    cluster  TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    record   BYTEA NOT NULL,
    PRIMARY KEY (cluster, revision)
);

CREATE TABLE checkpoints (
    cluster  TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    made     BIGINT NOT NULL,
    record   BYTEA NOT NULL,
    PRIMARY KEY (cluster, revision)
);
ALTER TABLE checkpoints ALTER record SET STORAGE EXTERNAL;

CREATE INDEX plans_by_revision ON plans (cluster, revision) WHERE revision > 0;

-- A plan's steps as they stood when it last ended. While it runs, they are in the cluster's log.
CREATE TABLE ended_runs (
    plan_id TEXT COLLATE "C" PRIMARY KEY REFERENCES plans (id) ON DELETE CASCADE,
    run     BYTEA NOT NULL
);

-- An id is the time shifted left by 20 bits, plus a count, so one index serves a filter, a time range and paging.
CREATE TABLE audit_events (
    cluster  TEXT COLLATE "C" NOT NULL,
    id       BIGINT NOT NULL,
    kind     TEXT COLLATE "C" NOT NULL,
    plan_id  TEXT COLLATE "C" NOT NULL,
    caller   TEXT COLLATE "C" NOT NULL,
    approver TEXT COLLATE "C" NOT NULL,
    pod      TEXT COLLATE "C" NOT NULL,
    workload TEXT COLLATE "C" NOT NULL,    -- in lower case
    node     TEXT COLLATE "C" NOT NULL,
    event    BYTEA NOT NULL,               -- rehome.v1.AuditEvent
    PRIMARY KEY (cluster, id)
);

CREATE INDEX audit_by_kind ON audit_events (cluster, kind, id);
CREATE INDEX audit_by_plan ON audit_events (cluster, plan_id, id);
CREATE INDEX audit_by_caller ON audit_events (cluster, caller, id);
CREATE INDEX audit_by_approver ON audit_events (cluster, approver, id);
CREATE INDEX audit_by_pod ON audit_events (cluster, pod, id);
CREATE INDEX audit_by_workload ON audit_events (cluster, workload, id);
CREATE INDEX audit_by_node ON audit_events (cluster, node, id);
