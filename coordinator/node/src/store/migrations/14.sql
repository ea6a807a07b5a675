-- Version 14 of the store: the jobs that published files before the server had a ledger of them.

-- A run's record expires, and a job may publish only once a year.
CREATE TABLE early_publication(
  project TEXT NOT NULL,
  job TEXT NOT NULL,
  checkin TEXT NOT NULL,
  branch TEXT NOT NULL,
  tag TEXT,
  note TEXT NOT NULL,      -- 'published A, B.' or 'published A, B and more.'
  began INTEGER NOT NULL,  -- in Unix milliseconds
  ended INTEGER NOT NULL
) STRICT;
CREATE INDEX early_publication_ended ON early_publication(project, ended);

INSERT INTO early_publication
SELECT run.project, run.record ->> '$.job.name', checks.checkin,
  coalesce(run.record ->> 'branch', checks.branch),
  (SELECT job.value ->> 'tag' FROM json_each(checks.record, '$.jobs') AS job
   WHERE job.value ->> 'name' = run.record ->> '$.job.name'),
  note.value, run.record ->> 'admitted', coalesce(ended, unixepoch() * 1000)
FROM run CROSS JOIN json_each(run.record, '$.job.notes') AS note
CROSS JOIN checks ON checks.project = run.project AND checks.checkin = run.record ->> 'checkin'
WHERE thread = '' AND note.value GLOB 'published *';
