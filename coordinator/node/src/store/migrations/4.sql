-- Version 4 of the store: checks on the web page.

ALTER TABLE checks ADD COLUMN verdict TEXT NOT NULL DEFAULT '';
UPDATE checks SET verdict = coalesce(record ->> 'marked', '');
CREATE INDEX checks_series ON checks(project, branch, seq);

-- A job has no thread. It is listed with its check, and so is in no series of runs.
CREATE INDEX run_posted ON run(seq) WHERE thread <> '';
UPDATE run SET branch = NULL WHERE thread = '';

-- The page orders all the series, with the red ones first.
DROP INDEX series_by_latest;
