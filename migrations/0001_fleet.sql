-- Times are milliseconds since 1970. Columns that hold JSON take their shape from controller/src/model, where a new
-- field needs a default so that older rows still open.

CREATE TABLE nodes (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL UNIQUE COLLATE NOCASE,
    -- JSON: destination, pinned host keys, installed helper, cordons.
    record      TEXT NOT NULL
) STRICT;

-- Apart from nodes, so that frequent writes never rewrite what an admin was promised.
CREATE TABLE node_health (
    node_id INTEGER PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    state   TEXT NOT NULL
) STRICT;

CREATE TABLE last_readings (
    node_id     INTEGER PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    observation TEXT NOT NULL
) STRICT;

-- The timeline outlives nodes, so it names them.
CREATE TABLE events (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    at    INTEGER NOT NULL,
    node  TEXT,
    event TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_node ON events (node, id);

-- How far each webhook has got through the timeline, which is thereby its queue.
CREATE TABLE webhook_cursors (
    url_sha256 TEXT PRIMARY KEY,
    event_id   INTEGER NOT NULL
) STRICT;

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    sha256     TEXT NOT NULL UNIQUE,
    user       TEXT NOT NULL,
    unix_user  TEXT NOT NULL,
    role       TEXT NOT NULL CHECK (role IN ('viewer', 'user', 'admin')),
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
    sha256     TEXT PRIMARY KEY,
    -- Null for the controller's own account, which needs no token.
    token_id   TEXT REFERENCES tokens ON DELETE CASCADE,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE reservations (
    id              TEXT PRIMARY KEY,
    user            TEXT NOT NULL,
    idempotency_key TEXT,
    created_at      INTEGER NOT NULL,
    ended_at        INTEGER,
    reservation     TEXT NOT NULL,
    UNIQUE (user, idempotency_key)
) STRICT;
CREATE INDEX reservations_by_end ON reservations (ended_at);

-- A second guard, behind the ledger's own, against holding a GPU twice.
CREATE TABLE exclusive_holds (
    node_id        INTEGER NOT NULL,
    uuid           TEXT NOT NULL,
    reservation_id TEXT NOT NULL REFERENCES reservations ON DELETE CASCADE,
    PRIMARY KEY (node_id, uuid)
) STRICT, WITHOUT ROWID;
CREATE INDEX exclusive_holds_by_reservation ON exclusive_holds (reservation_id);

CREATE TABLE usage (
    hour       INTEGER NOT NULL,
    user       TEXT NOT NULL,
    held_ms    INTEGER NOT NULL,
    used_ms    INTEGER NOT NULL,
    unknown_ms INTEGER NOT NULL,
    PRIMARY KEY (hour, user)
) STRICT, WITHOUT ROWID;

-- Single values, such as the time up to which usage is counted.
CREATE TABLE marks (
    name  TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT;
