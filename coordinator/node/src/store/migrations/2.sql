-- Version 2 of the store.

-- Whose turn a run takes in the queue.
ALTER TABLE run ADD COLUMN party TEXT NOT NULL DEFAULT '';
UPDATE run SET party = iif(trigger_name = '', record ->> 'sender', 'trigger ' || trigger_name)
WHERE ended IS NULL;
DROP INDEX run_checking;
ALTER TABLE run DROP COLUMN checking;
DROP INDEX run_placed;
DROP INDEX run_wanting;
ALTER TABLE run RENAME COLUMN holds_place TO holds_slot;
ALTER TABLE run RENAME COLUMN wants_place TO wants_slot;
CREATE INDEX run_holding ON run(project, party) WHERE holds_slot;
CREATE INDEX run_wanting ON run(project, party, wants_slot, seq) WHERE wants_slot IS NOT NULL;

-- A leaf that gave way to another of its branch, and so has no result.
ALTER TABLE trigger_leaf ADD COLUMN passed_over INTEGER NOT NULL DEFAULT 0;

-- The node's login there, for what must be said after the project has left the configuration.
ALTER TABLE project ADD COLUMN login TEXT;
