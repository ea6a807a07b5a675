-- Version 7 of the store: runs that may push only to some branches.

-- Each check-in that the node has let such a run push. A branch that began elsewhere is a person's.
CREATE TABLE pushed_branch(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  checkin TEXT NOT NULL,
  run TEXT NOT NULL,
  PRIMARY KEY(project, branch, checkin, run)
) STRICT, WITHOUT ROWID;
