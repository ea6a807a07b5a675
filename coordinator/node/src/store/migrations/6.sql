-- Version 6 of the store: servers and stores that forget, and triggers that post less.

-- Artifacts in the node's own name that this store did not write, until all their receipts are read.
CREATE TABLE echo(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  json TEXT NOT NULL,
  is_own INTEGER NOT NULL DEFAULT 0,  -- its receipt has been read, and names the node
  PRIMARY KEY(project, hash)
) STRICT, WITHOUT ROWID;

-- Posts that go to the outbox only if a trigger's run turns out to be worth reporting.
CREATE TABLE withheld(
  seq INTEGER PRIMARY KEY,
  owner TEXT NOT NULL,  -- the run, or for a thread's first post its own hash
  bytes BLOB NOT NULL
) STRICT;
CREATE INDEX withheld_by_owner ON withheld(owner, seq);

-- How many runs the thread shows; and whether the last result, of the run dated `judged`, was a failure.
ALTER TABLE trigger_thread ADD COLUMN runs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE trigger_thread ADD COLUMN judged INTEGER NOT NULL DEFAULT 0;
ALTER TABLE trigger_thread ADD COLUMN is_red INTEGER NOT NULL DEFAULT 0;
UPDATE trigger_thread AS it SET runs = (
  SELECT count(*) FROM run
  WHERE run.project = it.project AND run.branch = it.branch AND trigger_name = it.name);
