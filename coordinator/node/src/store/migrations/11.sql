-- Version 11 of the store: attempts.

-- One row for each run of a job. It outlasts the run's own row.
CREATE TABLE attempt(
  seq INTEGER PRIMARY KEY,
  check_seq INTEGER NOT NULL REFERENCES checks(seq),
  job TEXT NOT NULL,
  run TEXT NOT NULL UNIQUE,
  cause TEXT NOT NULL,
  verdict TEXT NOT NULL,
  why TEXT,
  began INTEGER NOT NULL,  -- in Unix milliseconds
  millis INTEGER
) STRICT;
CREATE INDEX attempt_of_job ON attempt(check_seq, job, seq);
CREATE INDEX run_expired ON run(seq) WHERE swept = 2 AND thread = '';

-- The check has the reason for each job's last run. Nothing says what started a run.
INSERT INTO attempt(check_seq, job, run, cause, verdict, why, began, millis)
SELECT checks.seq, run.record ->> '$.job.name', id, 'unknown',
  CASE
    WHEN run.record ->> '$.state.phase' IN ('Checking', 'Waiting') THEN 'queued'
    WHEN ended IS NULL THEN 'running'
    WHEN run.record ->> '$.state.phase.Ended.reason' = 'stopped' THEN 'stopped'
    WHEN run.record ->> '$.job.overruled' NOT NULL THEN run.record ->> '$.job.overruled[0]'
    WHEN run.record ->> '$.state.phase.Ended.exit' = 0 THEN 'passed'
    WHEN run.record ->> '$.state.phase.Ended.limit' = 'disk' THEN 'error'
    WHEN run.record ->> '$.state.phase.Ended.reason' IN ('exited', 'budget') THEN 'failed'
    ELSE 'error'
  END,
  (SELECT value ->> '$.status.Ended[1]' FROM json_each(checks.record, '$.jobs')
   WHERE value ->> 'run' = run.id),
  run.record ->> 'admitted',
  ended - coalesce(run.record ->> '$.state.first_step', run.record ->> '$.state.started')
FROM run CROSS JOIN checks ON checks.project = run.project AND checkin = run.record ->> 'checkin'
WHERE thread = '' ORDER BY run.seq;

-- A check holds the commands that await it.
UPDATE checks SET record = json_set(record, '$.askers', json((
  SELECT json_group_array(json(json -> 'asker') ORDER BY seq) FROM pending_reply
  WHERE project = checks.project AND json ->> 'check' = checkin)))
WHERE live AND checkin IN (SELECT json ->> 'check' FROM pending_reply);

-- The other commands are answered when a run has ended.
ALTER TABLE pending_reply RENAME TO old_reply;
CREATE TABLE pending_reply(run TEXT NOT NULL, asker TEXT NOT NULL) STRICT;
INSERT INTO pending_reply
SELECT max(run.id), old_reply.json -> 'asker' FROM old_reply, json_each(old_reply.json, '$.runs') AS awaited
JOIN run ON run.id = awaited.value AND ended IS NULL
WHERE NOT EXISTS (
  SELECT 1 FROM checks WHERE live AND project = old_reply.project AND checkin = old_reply.json ->> 'check')
GROUP BY old_reply.seq;
DROP TABLE old_reply;
