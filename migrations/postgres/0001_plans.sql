-- An id is a UUID v7, so its order is the order in time and one index serves both a filter and its paging.
CREATE TABLE plans (
    id         TEXT COLLATE "C" PRIMARY KEY,
    cluster    TEXT COLLATE "C" NOT NULL, -- empty for a plan made from objects alone
    caller     TEXT COLLATE "C" NOT NULL,
    intent     TEXT COLLATE "C" NOT NULL,
    state      BIGINT NOT NULL,           -- rehome.v1.PlanState
    revision   BIGINT NOT NULL,
    request_id TEXT COLLATE "C",
    digest     BYTEA NOT NULL,            -- of the request, if it has a request_id
    summary    BYTEA NOT NULL,            -- rehome.v1.Summary
    body       BYTEA NOT NULL,            -- rehome.v1.GetPlanResponse, zstd
    objects    BYTEA NOT NULL,            -- the request's objects, trimmed; JSON, zstd
    steps      BYTEA NOT NULL             -- what an agent would do; JSON, zstd; empty without a cluster
);
ALTER TABLE plans ALTER body SET STORAGE EXTERNAL, ALTER objects SET STORAGE EXTERNAL;

CREATE UNIQUE INDEX plans_by_request_id ON plans (caller, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX plans_by_cluster ON plans (cluster, id);
CREATE INDEX plans_by_caller ON plans (caller, id);
CREATE INDEX plans_by_intent ON plans (intent, id);
CREATE INDEX plans_by_state ON plans (state, id);

-- The readiness check writes a row here and deletes it.
CREATE TABLE probes (filler BYTEA NOT NULL);
ALTER TABLE probes ALTER filler SET STORAGE EXTERNAL;
