//! Spider's layout, the query tool, and hidden databases.

use rlvr_envs::Action;
use serde_json::json;

use super::{act, assert_sound, generated, tasks};
use crate::{Folder, assert_refused};

const SINGERS: &str = "CREATE TABLE singer (id INTEGER PRIMARY KEY, \"Full Name\" TEXT, age INT);
    INSERT INTO singer VALUES (1, 'Ada', 31), (2, 'Ben', 25), (3, 'Cy', 47), (4, NULL, 19);";

fn spider(rows: serde_json::Value, files: &[(&str, &str)]) -> Folder {
    let folder = Folder::with(&[("dev.json", rows.to_string().as_bytes()), ("database/music/schema.sql", b"unread")]);
    for (name, script) in files {
        let db = rusqlite::Connection::open(folder.path().join("database").join(name)).unwrap();
        db.execute_batch(&format!("PRAGMA journal_mode = WAL; {script}")).unwrap();
    }
    folder
}

fn row(query: &str) -> serde_json::Value {
    json!({"db_id": "music", "question": format!("Which {}?", query.len()), "query": query, "sql": {"union": null}})
}

const TABLE: &str = "kind = 'sql'\ntasks = 'dev.json'\n";

#[test]
fn loads_spider_and_leaves_it_as_it_was() {
    let rows = json!([row("SELECT count(*) FROM singer"), row("SELECT age FROM singer WHERE \"Full Name\" = \"Ben\"")]);
    let script = format!("{SINGERS} CREATE VIEW ages AS SELECT age FROM singer");
    let folder = spider(rows, &[("music/music.sqlite", &script)]);
    let loaded = folder.load(&format!("{TABLE}sql.max_rows = 2")).unwrap();
    assert_sound(&loaded);
    let task = &tasks(&loaded)[0];
    assert_eq!(
        task.prompt[0].content,
        "Tables:\nsinger(id, \"Full Name\", age)\nages(age)\n\nWhich 27?\nAnswer with one SQLite query."
    );
    for (sql, seen) in [
        ("SELECT * FROM singer ORDER BY age", "id | Full Name | age\n4 | NULL | 19\n2 | Ben | 25\n(more rows)"),
        ("SELECT date('now') FROM singer WHERE 0", "date('now')\n(no rows)"),
        ("SELECT nothing_here", "Error: no such column: nothing_here"),
        ("DELETE FROM singer", "Error: this kind of statement is not allowed"),
    ] {
        let outcome = act(
            &loaded,
            task,
            &[Action::call("query", json!({ "sql": sql })), Action::say("SELECT count(age) FROM ages")],
        );
        assert_eq!((outcome.seen, outcome.passed), (vec![seen.to_owned()], true));
    }
    let unanswered = act(&loaded, task, &[Action::call("query", json!({"sql": "SELECT count(*) FROM singer"}))]);
    assert!(!unanswered.passed);
    assert_eq!(std::fs::read_dir(folder.path().join("database/music")).unwrap().count(), 2);
}

#[test]
fn an_answer_must_hold_on_every_database_of_its_folder() {
    let (rows, twin) =
        (json!([row("SELECT count(*) FROM singer")]), format!("{SINGERS} UPDATE singer SET age = NULL WHERE id = 2"));
    let nearly = [Action::say("SELECT count(age) FROM singer")];
    let mut digests = Vec::new();
    for (count, passes) in [(1, true), (2, false)] {
        let folder = spider(rows.clone(), &[("music/music.sqlite", SINGERS), ("music/a1.sqlite", &twin)][..count]);
        let loaded = folder.load(TABLE).unwrap();
        assert_eq!(act(&loaded, &tasks(&loaded)[0], &nearly).passed, passes);
        digests.push(loaded.digests["sql.databases"].clone());
    }
    assert_ne!(digests[0], digests[1]);
}

#[test]
fn one_script_serves_a_table_of_tasks() {
    let csv = b"Question,SQL,Evidence\nWho is oldest?,SELECT id FROM singer ORDER BY age DESC LIMIT 1,Give the id.\n";
    let folder = Folder::with(&[("t.csv", csv), ("a #1?.sql", SINGERS.as_bytes())]);
    let loaded =
        folder.load("kind = 'sql'\ntasks = 't.csv'\nsql = { databases = 'a #1?.sql', show_tables = false }").unwrap();
    assert_eq!(tasks(&loaded)[0].prompt[0].content, "Who is oldest?\nGive the id.\nAnswer with one SQLite query.");
    assert_sound(&loaded);
}

#[test]
fn unusable_rows_are_named() {
    let with = |key: &str, value: &str| {
        let mut row = row("SELECT id FROM singer");
        row[key] = value.into();
        row
    };
    for (bad, cause) in [
        (row("SELECT id FROM singer WHERE age > 99"), "finds nothing"),
        (row("SELECT year FROM singer"), "the gold query fails: no such column: year"),
        (with("db_id", "films"), "neither films/films.sqlite nor films.sqlite"),
        (with("db_id", "../database/music"), "must name a database"),
        (with("db_id", "text"), "text.db is unusable: file is not a database"),
    ] {
        let folder = spider(json!([row("SELECT id FROM singer"), bad]), &[("music.sqlite", SINGERS)]);
        std::fs::write(folder.path().join("database/text.db"), SINGERS).unwrap();
        assert_refused(folder.load(TABLE), &["dev.json, row 2", cause]);
        assert_eq!(tasks(&folder.load(&format!("{TABLE}skip_bad_rows = true")).unwrap()).len(), 1);
    }
    assert_refused(
        spider(json!([row("SELECT 1")]), &[]).load(&format!("{TABLE}sql.databases = 'x'")),
        &["does not exist"],
    );
}

#[test]
fn generated_databases_tell_a_bound_from_its_neighbour() {
    let loaded = generated("sql", "max_level = 4\ntrain_count = 80\neval_count = 0");
    let mut caught = Vec::new();
    for task in tasks(&loaded) {
        let gold = task.columns["query"].as_str().unwrap();
        let pairs = [(">=", ">"), ("<=", "<"), (">", ">="), ("<", "<=")];
        let nearly = pairs.iter().find(|it| gold.contains(it.0)).map_or(gold.into(), |it| gold.replacen(it.0, it.1, 1));
        let wordy = Action::say(format!("Let me select them. {} That is all.", gold.replace("FROM ", "FROM main.")));
        assert!(act(&loaded, task, &[wordy]).passed, "{gold}");
        caught.extend((nearly != gold).then(|| !act(&loaded, task, &[Action::say(nearly)]).passed));
    }
    assert!(caught.len() > 20 && caught.iter().all(|&caught| caught), "{caught:?}");
}

#[test]
fn a_query_that_meets_a_fault_which_the_gold_does_not_has_failed() {
    let script = format!("{SINGERS} CREATE TABLE last (a); INSERT INTO last VALUES (1)");
    let folder = spider(json!([row("SELECT count(*) FROM singer")]), &[("music/music.sqlite", &script)]);
    let path = folder.path().join("database/music/music.sqlite");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[8192..].fill(7);
    std::fs::write(path, bytes).unwrap();
    let loaded = folder.load(TABLE).unwrap();
    for (answer, passes) in [("SELECT a FROM last", false), ("SELECT count(id) FROM singer", true)] {
        let actions = [Action::call("query", json!({"sql": "SELECT a FROM last"})), Action::say(answer)];
        let outcome = act(&loaded, &tasks(&loaded)[0], &actions);
        assert!(outcome.seen[0].contains("malformed") && outcome.passed == passes, "{answer}");
    }
}
