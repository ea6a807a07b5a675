-- Version 3 of the store: pipelines.

-- `record` is the truth; the other columns are derived from it for the indexes.
CREATE TABLE checks(
  seq INTEGER PRIMARY KEY,
  project TEXT NOT NULL,
  checkin TEXT NOT NULL,
  branch TEXT NOT NULL,
  live INTEGER NOT NULL,
  changed INTEGER NOT NULL,  -- rises over the whole store whenever a check or one of its jobs changes
  record TEXT NOT NULL,      -- JSON
  UNIQUE(project, checkin)
) STRICT;
CREATE INDEX checks_changed ON checks(changed);
CREATE INDEX checks_live ON checks(project) WHERE live;

-- Each ocx.toml that a check has, by its hash.
CREATE TABLE pipeline(hash TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- Checks that are asked for, and whose facts are not gathered yet.
CREATE TABLE check_request(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  project TEXT NOT NULL,
  json TEXT NOT NULL
) STRICT;

-- Each open branch that has had a check.
CREATE TABLE branch(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  latest TEXT NOT NULL,  -- the check-in of its newest check
  judged TEXT,           -- that of its last check that passed or failed
  judged_turn INTEGER,
  is_red INTEGER NOT NULL DEFAULT 0,
  thread TEXT,           -- the first post of the thread about its being red
  last_date INTEGER NOT NULL DEFAULT 0,
  failed_on_schedule TEXT NOT NULL DEFAULT '[]',  -- names of jobs, as JSON
  PRIMARY KEY(project, name)
) STRICT, WITHOUT ROWID;

-- What a thread is about: a branch's newest check, or else one check-in's.
CREATE TABLE check_thread(
  project TEXT NOT NULL,
  thread TEXT NOT NULL,
  branch TEXT,
  checkin TEXT NOT NULL,
  PRIMARY KEY(project, thread)
) STRICT, WITHOUT ROWID;

-- Commands that are answered when their work has ended.
CREATE TABLE owed(seq INTEGER PRIMARY KEY, project TEXT NOT NULL, json TEXT NOT NULL) STRICT;
