-- Version 1 of the store. Times called `tick` are on the node's steady clock, in milliseconds.

CREATE TABLE meta(name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT, WITHOUT ROWID;

-- A project whose history is marked. Receipts before `since`, on the clock of its pages, are history.
CREATE TABLE project(name TEXT PRIMARY KEY, code TEXT NOT NULL, since INTEGER NOT NULL) STRICT;

-- Artifacts that need not be fetched: history, what has come, and the node's own posts.
CREATE TABLE seen(
  project TEXT NOT NULL,
  hash BLOB NOT NULL,
  PRIMARY KEY(project, hash)
) STRICT, WITHOUT ROWID;

-- Artifacts that the server has named but not sent. `asked` is the last tick, or 0.
CREATE TABLE wanted(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  asked INTEGER NOT NULL,
  PRIMARY KEY(project, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX wanted_by_age ON wanted(project, asked);

-- Posts that have come and are not dealt with yet.
CREATE TABLE inbox(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  thread TEXT NOT NULL,
  user TEXT NOT NULL,
  date INTEGER NOT NULL,
  has_order INTEGER NOT NULL,
  stops TEXT,        -- the run that its first stop names
  rank INTEGER,      -- how soon its receipt is read
  round INTEGER,     -- the tick of its ranking; a later round holds only later arrivals
  received INTEGER,  -- the receipt's time
  receipt TEXT,      -- JSON
  UNIQUE(project, hash)
) STRICT;
CREATE INDEX inbox_by_rank ON inbox(project, received IS NULL, rank, round, date);
CREATE INDEX inbox_by_thread ON inbox(project, thread, rank);
CREATE TABLE inbox_text(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  text TEXT NOT NULL,
  UNIQUE(project, hash),
  FOREIGN KEY(project, hash) REFERENCES inbox(project, hash) ON DELETE CASCADE
) STRICT;

-- `record` is the truth; the other columns are derived from it for the indexes.
CREATE TABLE run(
  seq INTEGER PRIMARY KEY,
  id TEXT NOT NULL UNIQUE,
  project TEXT NOT NULL,
  thread TEXT NOT NULL,
  checking INTEGER NOT NULL DEFAULT 0,
  holds_place INTEGER NOT NULL DEFAULT 0,
  wants_place INTEGER,  -- since this tick
  wake INTEGER,
  listens INTEGER NOT NULL DEFAULT 0,
  ended INTEGER,        -- at this tick
  swept INTEGER NOT NULL DEFAULT 0,  -- 1: its workspace is gone; 2: its log too
  workspace TEXT,
  branch TEXT,
  trigger_name TEXT NOT NULL DEFAULT '',
  record TEXT NOT NULL  -- JSON
) STRICT;
CREATE INDEX run_live ON run(project, seq) WHERE ended IS NULL;
CREATE INDEX run_checking ON run(project, seq) WHERE checking;
CREATE INDEX run_placed ON run(project) WHERE holds_place;
CREATE INDEX run_wanting ON run(project, wants_place, seq) WHERE wants_place IS NOT NULL;
CREATE INDEX run_waking ON run(project, wake) WHERE wake IS NOT NULL;
CREATE INDEX run_listening ON run(project, thread) WHERE listens;
CREATE INDEX run_unswept ON run(swept, ended) WHERE swept < 2;
CREATE INDEX run_workspace ON run(workspace) WHERE workspace IS NOT NULL;
CREATE INDEX run_series ON run(project, branch, trigger_name, seq) WHERE branch IS NOT NULL;

-- The latest run of each trigger on each branch, so that the web page need not search for them.
CREATE TABLE series(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  trigger_name TEXT NOT NULL,
  latest INTEGER NOT NULL,
  PRIMARY KEY(project, branch, trigger_name)
) STRICT, WITHOUT ROWID;
CREATE INDEX series_by_latest ON series(latest);
CREATE TRIGGER run_joins_series AFTER UPDATE OF branch ON run
WHEN new.branch IS NOT NULL AND new.branch IS NOT old.branch BEGIN
  INSERT INTO series VALUES(new.project, new.branch, new.trigger_name, new.seq)
  ON CONFLICT DO UPDATE SET latest = max(latest, excluded.latest);
END;

-- The message of each live run, with its values not replaced.
CREATE TABLE message(run TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;

-- A session's input lines. `turn` is set once a line belongs to a process.
CREATE TABLE heard(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  run TEXT NOT NULL,
  post TEXT NOT NULL,
  turn INTEGER,
  line TEXT NOT NULL,
  UNIQUE(run, post)
) STRICT;
CREATE INDEX heard_by_turn ON heard(run, turn, seq);

-- Stops that came before their runs.
CREATE TABLE early_stop(
  run TEXT NOT NULL,
  project TEXT NOT NULL,
  thread TEXT NOT NULL,
  sender TEXT NOT NULL,
  admin INTEGER NOT NULL,
  PRIMARY KEY(run, project, thread, sender)
) STRICT, WITHOUT ROWID;

-- The last hour's answers to senders without the right.
CREATE TABLE answered(project TEXT NOT NULL, sender TEXT NOT NULL, tick INTEGER NOT NULL) STRICT;
CREATE INDEX answered_by_sender ON answered(project, sender, tick);

-- Artifacts that the server may not have yet, byte for byte.
CREATE TABLE outbox(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  project TEXT NOT NULL,
  bytes BLOB NOT NULL
) STRICT;
CREATE INDEX outbox_by_project ON outbox(project, seq);

-- When a trigger first looked at its branches, or last ran on its schedule, in Unix milliseconds.
CREATE TABLE trigger_look(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  looked INTEGER NOT NULL,
  PRIMARY KEY(project, name)
) STRICT, WITHOUT ROWID;

-- The open leaves that a trigger has dealt with.
CREATE TABLE trigger_leaf(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  branch TEXT NOT NULL,
  checkin TEXT NOT NULL,
  PRIMARY KEY(project, name, branch, checkin)
) STRICT, WITHOUT ROWID;

-- A trigger's thread for one branch, and its latest run there.
CREATE TABLE trigger_thread(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  branch TEXT NOT NULL,
  root TEXT NOT NULL,
  run TEXT NOT NULL,
  PRIMARY KEY(project, name, branch)
) STRICT, WITHOUT ROWID;
