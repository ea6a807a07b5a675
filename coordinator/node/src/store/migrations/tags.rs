//! Version 15: each check says which tags start its jobs, and which of them it has taken up.
//!
//! It reads plain TOML, since a stored file may have what is now a mistake.

use anyhow::Result;
use rusqlite::Connection;
use toml::{Table, Value};

const FILL: &str = "UPDATE checks SET record = json_set(record,
      '$.tag_globs', json(globs),
      '$.tags', json((SELECT json_group_array(tag.branch) FROM seen_tag AS tag
                      WHERE tag.project = checks.project AND tag.checkin = checks.checkin)))
    FROM file_globs WHERE hash = record ->> 'file'";

pub fn fill(db: &Connection) -> Result<()> {
    db.execute_batch(
        "CREATE TEMP TABLE file_globs(hash TEXT PRIMARY KEY, globs TEXT);
         CREATE TEMP TABLE seen_tag AS
           SELECT project, checkin, branch FROM watch_leaf WHERE name = '/tags';
         CREATE INDEX seen_tag_of_checkin ON seen_tag(checkin)",
    )?;
    let mut files = db.prepare("SELECT hash, text FROM pipeline")?;
    for row in files.query_map([], |row| <(String, String)>::try_from(row))? {
        let (hash, text) = row?;
        let globs = globs_in(&text.parse().unwrap_or_default());
        if !globs.is_empty() {
            db.execute(
                "INSERT INTO file_globs VALUES(?, ?)",
                [hash, serde_json::to_string(&globs)?],
            )?;
        }
    }
    db.execute(FILL, [])?;
    Ok(db.execute_batch("DROP TABLE file_globs; DROP TABLE seen_tag")?)
}

fn globs_in(file: &Table) -> Vec<String> {
    let jobs = file.get("job").and_then(Value::as_table).into_iter().flat_map(Table::values);
    let tags = jobs.chain(file.get("defaults")).filter_map(|table| table.get("tags"));
    let globs = tags.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    globs.filter_map(Value::as_str).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_gets_its_files_globs_and_the_tags_that_were_seen_on_it() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(
            r#"CREATE TABLE pipeline(hash, text);
            INSERT INTO pipeline VALUES('none', 'job.a.run = "x"'), ('wrong', '['),
              ('two', 'job = { a.tags = "v*", b.tags = ["r1", "r2"] }');
            CREATE TABLE watch_leaf(project, name, branch, checkin);
            INSERT INTO watch_leaf VALUES('p', '/tags', 'v1', 'two'), ('q', '/tags', 'v2', 'two'),
              ('p', '/branches', 'trunk', 'two');
            CREATE TABLE checks AS
              SELECT 'p' AS project, hash AS checkin, json_object('file', hash) AS record FROM pipeline"#,
        )
        .unwrap();
        fill(&db).unwrap();
        let sql = "SELECT group_concat(record, ' ' ORDER BY checkin) FROM checks";
        assert_eq!(
            db.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap(),
            r#"{"file":"none"} {"file":"two","tag_globs":["v*","r1","r2"],"tags":["v1"]} {"file":"wrong"}"#
        );
    }
}
