-- The Postgres schema describes the columns.
CREATE TABLE plans (
    id         TEXT PRIMARY KEY,
    cluster    TEXT NOT NULL,
    caller     TEXT NOT NULL,
    intent     TEXT NOT NULL,
    state      INTEGER NOT NULL,
    revision   INTEGER NOT NULL,
    request_id TEXT,
    digest     BLOB NOT NULL,
    summary    BLOB NOT NULL,
    body       BLOB NOT NULL,
    objects    BLOB NOT NULL,
    steps      BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX plans_by_request_id ON plans (caller, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX plans_by_cluster ON plans (cluster, id);
CREATE INDEX plans_by_caller ON plans (caller, id);
CREATE INDEX plans_by_intent ON plans (intent, id);
CREATE INDEX plans_by_state ON plans (state, id);

CREATE TABLE probes (filler BLOB NOT NULL) STRICT;
