-- Version 13 of the store: deployments, vouching, and one thread for each branch's jobs that wait.

-- Each deployment that has begun, or had nothing to change. A later one has a higher `seq`.
CREATE TABLE deployment(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  project TEXT NOT NULL,
  checkin TEXT NOT NULL,
  job TEXT NOT NULL,
  lane TEXT NOT NULL,  -- JSON: its branch or its tag
  outcome TEXT NOT NULL,
  UNIQUE(project, checkin, job, lane)
) STRICT;
CREATE INDEX deployment_of_lane ON deployment(project, lane, seq);
CREATE INDEX deployment_of_job ON deployment(project, job, lane, seq);

-- The check-ins, and the moves of check-ins, that a trusted login stands for.
CREATE TABLE vouched(project TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY(project, key)) STRICT, WITHOUT ROWID;

CREATE TABLE waiting_thread(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  root TEXT NOT NULL,
  last_date INTEGER NOT NULL,
  PRIMARY KEY(project, branch)
) STRICT, WITHOUT ROWID;

-- Whether it is a deployment that has not begun a step.
ALTER TABLE attempt ADD COLUMN is_unbegun INTEGER NOT NULL DEFAULT 0;
CREATE INDEX checks_waiting ON checks(project, branch, seq) WHERE verdict = 'waiting';
CREATE INDEX pushed_checkin ON pushed_branch(project, checkin);

-- A job that needed trust is taken for a deployment.
CREATE TEMP TABLE old AS
SELECT seq, project, checkin, value ->> 'name' AS job, value ->> 'run' AS run,
  value ->> '$.status.Ended[0]' IS 'passed' AS has_passed, value ->> 'is_announced' AS is_announced,
  iif(value ->> 'tag' IS NULL, json_object('branch', branch), json_object('tag', value ->> 'tag')) AS lane
FROM checks, json_each(record, '$.jobs') WHERE value ->> 'needs_trust';

UPDATE attempt SET is_unbegun = 1 WHERE verdict = 'queued' AND run IN (SELECT run FROM old);
INSERT INTO deployment(project, checkin, job, lane, outcome)
SELECT project, checkin, old.job, lane, iif(has_passed, 'passed', 'begun')
FROM old JOIN attempt USING(run) WHERE NOT is_unbegun ORDER BY attempt.seq;
INSERT OR IGNORE INTO vouched SELECT project, checkin FROM old WHERE run NOT NULL;

UPDATE checks SET record = json_set(record, '$.jobs', json((
  SELECT json_group_array(json(iif(value ->> 'needs_trust', json_set(value, '$.is_deployment', json('true')), value)) ORDER BY key)
  FROM json_each(record, '$.jobs'))))
WHERE seq IN (SELECT seq FROM old);
UPDATE checks SET record = json_set(record, '$.announced', json((
  SELECT json_group_array(json(lane)) FROM old WHERE old.seq = checks.seq AND is_announced AND run IS NULL)))
WHERE seq IN (SELECT seq FROM old WHERE is_announced AND run IS NULL);
DROP TABLE old;

REPLACE INTO waiting_thread
SELECT project, branch, record ->> 'thread', record ->> 'last_date' FROM checks
WHERE record ->> 'thread' NOT NULL ORDER BY seq;

-- Each leaf of a fork gets a check now.
DELETE FROM watch_leaf WHERE passed_over;
ALTER TABLE watch_leaf DROP COLUMN passed_over;
