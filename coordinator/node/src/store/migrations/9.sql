-- Version 9 of the store: pools. A worker's claim is in its run's record.

-- Whose slots a run takes: a pool's, or with '' the node's.
ALTER TABLE run ADD COLUMN pool TEXT NOT NULL DEFAULT '';
DROP INDEX run_holding;
DROP INDEX run_wanting;
CREATE INDEX run_holding ON run(pool, project, party) WHERE holds_slot;
CREATE INDEX run_wanting ON run(pool, project, party, wants_slot, seq) WHERE wants_slot IS NOT NULL;

-- The runs that a pool's engine may have a job for.
CREATE TABLE submitted(run TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
