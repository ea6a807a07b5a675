WITH
-- Each check-in that has or had the name, with the open leaves of that branch first.
named AS (
  SELECT rid, tagtype, event.mtime AS date, rid IN leaf AND EXISTS (
      SELECT 1 FROM tagxref AS own JOIN tag USING(tagid)
      WHERE own.rid = objid AND tagname = 'branch' AND own.tagtype > 0 AND own.value = :name
    ) AND NOT EXISTS (
      SELECT 1 FROM tagxref AS own JOIN tag USING(tagid)
      WHERE own.rid = objid AND tagname = 'closed' AND own.tagtype > 0
    ) AS is_open_leaf
  FROM tag JOIN tagxref USING(tagid) JOIN event ON objid = rid
  WHERE tagname = 'sym-' || :name AND type = 'ci'
),
meant AS (
  SELECT coalesce(
    (SELECT rid FROM named WHERE tagtype > 0 ORDER BY is_open_leaf DESC, date DESC LIMIT 1),
    (SELECT rid FROM blob JOIN event ON objid = rid
     WHERE length(:name) >= 4 AND uuid >= lower(:name) AND uuid < lower(:name) || 'g' AND type = 'ci')
  ) AS rid
),
-- All that has tagged that check-in, and what has moved or closed the others and is not known to be sent.
tagging AS (
  SELECT srcid FROM tagxref JOIN tag USING(tagid)
  WHERE (tagname GLOB 'sym-*' OR tagname IN ('branch', 'closed'))
    AND (rid IN meant OR srcid IN unsent AND rid IN (SELECT rid FROM named))
)
SELECT uuid FROM (
  SELECT 0 AS place, (SELECT objid FROM event WHERE type = 'ci' ORDER BY mtime LIMIT 1) AS rid
  UNION SELECT 1, rid FROM meant
  UNION SELECT 2, srcid FROM tagging WHERE srcid NOT IN meant
) JOIN blob USING(rid)
ORDER BY place, rid DESC
