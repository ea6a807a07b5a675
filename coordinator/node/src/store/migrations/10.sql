-- Version 10 of the store: there are no triggers.

-- A run that ended without being posted has no thread on the server.
UPDATE run SET record = json_set(record, '$.thread', NULL)
WHERE record ->> 'voice' = 'Withheld' AND ended NOT NULL;
UPDATE run SET record = json_set(record, '$.voice', 'Posted') WHERE record ->> 'voice' = 'Withheld';
DROP TABLE withheld;
DROP TABLE trigger_thread;

-- The latest posted run of each branch, so that the web page need not search for them.
DROP TRIGGER run_joins_series;
DROP INDEX run_series;
ALTER TABLE run DROP COLUMN trigger_name;
CREATE INDEX run_series ON run(project, branch, seq) WHERE branch IS NOT NULL;
ALTER TABLE series RENAME TO old_series;
CREATE TABLE series(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  latest INTEGER NOT NULL,
  PRIMARY KEY(project, branch)
) STRICT, WITHOUT ROWID;
INSERT INTO series SELECT project, branch, max(latest) FROM old_series GROUP BY project, branch;
DROP TABLE old_series;
CREATE TRIGGER run_joins_series AFTER UPDATE OF branch ON run
WHEN new.branch IS NOT NULL AND new.branch IS NOT old.branch BEGIN
  INSERT INTO series VALUES(new.project, new.branch, new.seq)
  ON CONFLICT DO UPDATE SET latest = max(latest, excluded.latest);
END;

-- What is left is about a project's '/branches', its '/tags' and each '/schedule CRON'.
DELETE FROM trigger_look WHERE name NOT GLOB '/*';
DELETE FROM trigger_leaf WHERE name NOT GLOB '/*';
ALTER TABLE trigger_look RENAME TO watch_look;
ALTER TABLE trigger_leaf RENAME TO watch_leaf;

ALTER TABLE owed RENAME TO pending_reply;
ALTER TABLE echo RENAME TO own_artifact;
