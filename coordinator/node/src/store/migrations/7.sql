-- Version 7 of the store: runs that may push only to some branches.

-- The first check-in that a run has passed on to a branch, and each later one that begins it anew.
CREATE TABLE pushed_branch(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  checkin TEXT NOT NULL,
  run TEXT NOT NULL,
  PRIMARY KEY(project, branch, checkin, run)
) STRICT, WITHOUT ROWID;
