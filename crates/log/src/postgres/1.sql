-- One row: the tree's right edge. Whoever has locked it has the turn to write.
CREATE TABLE witness_head (
    one      boolean PRIMARY KEY CHECK (one),
    size     bigint NOT NULL,
    peaks    bytea NOT NULL,
    time_ms  bigint NOT NULL,
    standing text NOT NULL,
    -- The size after the last commit that held a policy or a succession.
    rules_at bigint NOT NULL
);
INSERT INTO witness_head VALUES (true, 0, '', 0, 'live', 0);

-- The record is idx, registered_ms with its check, and statement. The other columns derive from it.
CREATE TABLE witness_entries (
    idx           bigint PRIMARY KEY,
    registered_ms bigint NOT NULL,
    time_check    bigint NOT NULL,
    subject_tag   bigint NOT NULL,
    issuer_tag    bigint NOT NULL,
    id            bytea NOT NULL UNIQUE,
    -- The hashes of the subtrees that this leaf completes, from the bottom.
    nodes         bytea NOT NULL,
    statement     bytea NOT NULL
);
CREATE INDEX witness_entries_by_subject ON witness_entries (subject_tag, idx);
CREATE INDEX witness_entries_by_issuer ON witness_entries (issuer_tag, idx);

-- Epochs, evidence, policies and key events, each with the first entry that had it. Derived.
CREATE TABLE witness_marks (
    mark bytea PRIMARY KEY,
    idx  bigint NOT NULL
);
