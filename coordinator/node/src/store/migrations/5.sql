-- Version 5 of the store: the board.

-- A row for each project whose server may hold a board of this node's.
CREATE TABLE board(
  project TEXT PRIMARY KEY,
  slots TEXT NOT NULL  -- JSON: the number in the names of each check-in's files
) STRICT, WITHOUT ROWID;

CREATE INDEX checks_recent ON checks(project, changed);
