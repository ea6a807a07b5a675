-- Version 8 of the store: tokens. A run's own count is in its record.

-- What a user's runs have been charged on a day, which is counted from 1970 in UTC. A project goes
-- by its code here, so that renaming it starts no new count.
CREATE TABLE tokens_spent(
  code TEXT NOT NULL,
  user TEXT NOT NULL,
  day INTEGER NOT NULL,
  tokens INTEGER NOT NULL,
  PRIMARY KEY(code, user, day)
) STRICT, WITHOUT ROWID;

-- The estimate of each request that is under way.
CREATE TABLE tokens_claimed(
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  run TEXT NOT NULL,
  service TEXT NOT NULL,
  code TEXT NOT NULL,
  user TEXT NOT NULL,
  day INTEGER NOT NULL,
  tokens INTEGER NOT NULL
) STRICT;
