-- The blobs are laid out by controller/src/history: block.rs, chunk.rs and summary.rs.

-- One per GPU. A series whose node is gone is deleted bit by bit, so nothing here cascades.
CREATE TABLE history_series (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    node_id INTEGER NOT NULL,
    key     TEXT NOT NULL,
    UNIQUE (node_id, key)
) STRICT;

-- Samples not yet sealed, in order of arrival: one row per flush for each lane of 128 series.
CREATE TABLE history_blocks (
    id       INTEGER PRIMARY KEY,
    lane     INTEGER NOT NULL,
    first_at INTEGER NOT NULL,
    last_at  INTEGER NOT NULL,
    block    BLOB NOT NULL
) STRICT;
CREATE INDEX history_blocks_by_lane ON history_blocks (lane, last_at);

-- sealed_uptime is how long the controller had run, over all its starts. Expiry asks it as well as the wall clock.
CREATE TABLE history_chunks (
    id            INTEGER PRIMARY KEY,
    series_id     INTEGER NOT NULL,
    first_at      INTEGER NOT NULL,
    last_at       INTEGER NOT NULL,
    samples       INTEGER NOT NULL,
    sealed_uptime INTEGER NOT NULL,
    chunk         BLOB NOT NULL
) STRICT;
CREATE INDEX history_chunks_by_series ON history_chunks (series_id, last_at, first_at, samples);

-- One for each hour of each chunk. Those of the same hour add up.
CREATE TABLE history_summaries (
    series_id     INTEGER NOT NULL,
    last_at       INTEGER NOT NULL,
    sealed_uptime INTEGER NOT NULL,
    summary       BLOB NOT NULL,
    PRIMARY KEY (series_id, last_at)
) STRICT, WITHOUT ROWID;
