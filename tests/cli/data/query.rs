//! `rlvr query`, and the life of its index.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{HOSTILE, answer, assert_harmless, commit};
use crate::{Project, Ran};

const COUNT: &str = "SELECT count(*) AS n FROM trajectories";
const ENDLESS: &str = "WITH RECURSIVE c(x) AS (VALUES (1) UNION ALL SELECT x + 1 FROM c)";

#[track_caller]
fn rows(project: &Project, sql: &str) -> Value {
    let rows = project.rlvr_with("query run --json", sql).expect(0, &[]).json();
    rows.iter().map(|row| row.as_object().unwrap().values().cloned().collect::<Value>()).collect()
}

#[track_caller]
fn count(project: &Project) -> Value {
    rows(project, COUNT)[0][0].clone()
}

#[test]
fn answers_sql() {
    let (project, _live) = Project::with_run();
    let latest = "SELECT * FROM trajectories WHERE env_id = 'math' AND reward_sum > 0.9 * max_reward \
                  ORDER BY timestamp DESC LIMIT 10";
    for (sql, expected) in [
        (
            &*format!("SELECT id FROM ({latest}) ORDER BY id"),
            json!([["s1-g0-r2"], ["s2-g0-r1"], ["s2-g1-r0"], ["s3-e1-r0"]]),
        ),
        ("SELECT step, count(*), sum(passed) FROM trajectories GROUP BY 1;", json!([[1, 4, 2], [2, 6, 4], [3, 4, 2]])),
        ("SELECT reward_sum, turns, response FROM trajectories WHERE outcome <> 'scored'", json!([[null, 0, null]])),
        ("SELECT prompt, response, sampled_tokens FROM trajectories LIMIT 1", json!([["Solve a", "good", 4]])),
        (
            "SELECT turn, tool_calls ->> '$[0].function.name', state ->> '$[0].role' FROM turns \
             WHERE episode_id = 's3-g0-r0'",
            json!([[0, "add", "user"], [1, null, "tool"]]),
        ),
        (
            "SELECT reason, passed, count(*) FROM verdicts GROUP BY 1",
            json!([["the answer is right", 1, 8], ["the answer is wrong", 0, 5]]),
        ),
        (
            "SELECT e.reward, t.reward FROM trajectories e JOIN turns t ON episode_id = id WHERE id = 's3-g0-r0'",
            json!([[1.0, 0.0], [1.0, 1.0]]),
        ),
        ("SELECT name FROM pragma_table_info('turns') LIMIT 1", json!([["episode_id"]])),
        ("-- a comment\nSELECT x'00ff', 9e999, NULL -- another", json!([["00ff", "inf", null]])),
    ] {
        assert_eq!(rows(&project, sql), expected, "{sql}");
    }
    project.rlvr_with("query run", latest).expect(0, &["| s2-g0-r1 ", "4 rows"]);
    project.rlvr_with("query run", "PRAGMA table_info(trajectories)").expect(0, &["reward_sum"]);
    let plan = project.rlvr_with("query run", &format!("EXPLAIN QUERY PLAN {latest}")).expect(0, &["INDEX by_env"]);
    assert!(!plan.stdout.contains("B-TREE"), "{}", plan.stdout);
}

#[test]
fn refuses_all_but_one_read() {
    let (project, _live) = Project::with_run();
    for (sql, message) in [
        ("DELETE FROM trajectories", "read-only"),
        ("WITH x AS (SELECT 1) UPDATE turns SET action = ''", "read-only"),
        ("DROP TABLE turns", "read-only"),
        ("CREATE TEMP TABLE t (x)", "read-only"),
        ("ATTACH 'other.db' AS other", "read-only"),
        ("VACUUM INTO 'other.db'", "read-only"),
        ("PRAGMA query_only = OFF", "read-only"),
        ("PRAGMA user_version = 9", "read-only"),
        ("BEGIN EXCLUSIVE", "read-only"),
        ("SELECT 1; DELETE FROM turns", "read-only"),
        ("SELECT load_extension('x')", "not authorized"),
        ("SELECT 1; SELECT 2", "one SQL statement"),
        (" ", "empty"),
        ("SELECT ?", "parameter"),
        ("SELEC 1", "syntax error"),
        ("SELECT score FROM trajectories", "trajectories(id, group_id"),
        ("SELECT json('{')", "malformed JSON"),
        ("SELECT zeroblob(1e9)", "128 MiB"),
        (&format!("{ENDLESS} SELECT count(*) FROM c"), "no row for 1 s"),
    ] {
        project.rlvr_with("query run --timeout 1", sql).expect(2, &[message]);
    }
    assert!(!project.path("other.db").exists());
    assert_eq!(count(&project), 14);
    project.rlvr_with("query tiny", COUNT).expect(2, &["tiny is not a run"]);
    assert!(!project.path("tiny/index.sqlite").exists());
}

#[test]
fn text_stays_text() {
    let (project, _live) = Project::with_run();
    for format in ["", "--csv", "--json"] {
        let sql = "SELECT response AS \"\x1b[1m\" FROM trajectories";
        assert_harmless(&project.rlvr_with(&format!("query run {format}"), sql).expect(0, &["=1+1"]).stdout);
    }
    assert_eq!(rows(&project, "SELECT response FROM trajectories WHERE id = 's2-g1-r1'"), json!([[HOSTILE]]));
    for (sql, csv) in [
        ("SELECT '=A1' AS \"=b\", -1.5 AS n, NULL AS z", "'=b,n,z\n'=A1,-1.5,\n"),
        ("VALUES ('+1'), ('-1+1'), ('@x'), (' =1'), (char(9) || 'x')", "column1\n'+1\n'-1+1\n'@x\n' =1\n'\tx\n"),
        ("SELECT 'a,\"b\"' || char(10) || '=c' AS t", "t\n\"a,\"\"b\"\"\n'=c\"\n"),
        ("VALUES ('x;=1+1; -2;y'), ('x' || char(9) || '@y')", "column1\nx;'=1+1;' -2;y\nx\t'@y\n"),
        ("SELECT 'x;\"=1' AS t", "t\n\"x;'\"\"=1\"\n"),
        ("SELECT char(8206, 8207, 1564) AS t", "t\n\\u{200e}\\u{200f}\\u{61c}\n"),
        ("SELECT id, step FROM trajectories WHERE 0", "id,step\n"),
    ] {
        assert_eq!(project.rlvr_with("query run --csv", sql).stdout, csv);
    }
    let long = project.rlvr_with("query run", &format!("{ENDLESS} SELECT printf('row%.500c', 'é') FROM c LIMIT 1001"));
    assert_eq!(long.expect(0, &["1001 rows; long text is cut"]).stdout.matches("é…").count(), 1001);
}

#[test]
fn follows_a_live_run_past_a_slow_reader() {
    let (project, mut live) = Project::with_run();
    let spawn = |sql: &str| project.command_with("query run --json", sql).stdout(Stdio::piped()).spawn().unwrap();
    let mut slow = spawn(&format!("{ENDLESS} SELECT id FROM c CROSS JOIN trajectories"));
    slow.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    for step in 1..=3 {
        let racing = [spawn(COUNT), spawn(COUNT)];
        commit(&mut live, vec![vec![answer("a", "one", 1.0), answer("a", "two", 0.0)]]);
        for child in racing {
            let seen = Ran::from(child.wait_with_output().unwrap()).expect(0, &[]).json()[0]["n"].clone();
            assert!(seen == 12 + 2 * step || seen == 14 + 2 * step, "{seen}");
        }
    }
    // A step that has no manifest yet is not part of the run.
    project.write("run/trajectories/step-000007.jsonl", &project.read("run/trajectories/step-000001.jsonl"));
    assert_eq!(count(&project), 20);
    project.rlvr_with("query run --json --rebuild", COUNT).expect(0, &["20"]);

    // A closed pipe is no error.
    drop(slow.stdout.take());
    assert!(slow.wait().unwrap().success());
    assert_eq!(count(&project), 20);
    project.rlvr("verify run").expect(0, &[]);
}

/// Changes a response in place, which no check of SQLite's notices.
pub fn forge_index(project: &Project) {
    let mut bytes = fs::read(project.path("run/index.sqlite")).unwrap();
    while let Some(at) = bytes.windows(5).position(|window| window == b"so-so") {
        bytes[at..at + 5].copy_from_slice(b"lying");
    }
    fs::write(project.path("run/index.sqlite"), bytes).unwrap();
}

#[test]
fn the_index_is_kept_only_while_it_is_right() {
    let (project, mut live) = Project::with_run();
    let index = project.path("run/index.sqlite");
    let response = || rows(&project, "SELECT response FROM trajectories WHERE id = 's1-g0-r3'")[0][0].clone();
    let edit = |change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(&index).unwrap();
        change(&mut bytes);
        fs::write(&index, bytes).unwrap();
    };
    assert_eq!(response(), "so-so");
    forge_index(&project);
    commit(&mut live, vec![vec![answer("a", "new", 1.0)]]);
    assert_eq!((response(), count(&project)), (json!("lying"), json!(15)), "old steps are not read again");

    let causes: [(&str, &dyn Fn()); 7] = [
        ("--rebuild", &|| drop(project.rlvr_with("query run --rebuild", COUNT))),
        ("another version", &|| edit(|bytes| bytes[63] += 1)),
        ("not a database", &|| edit(|bytes| bytes.fill(b'x'))),
        ("cut short", &|| edit(|bytes| bytes.truncate(5000))),
        ("a damaged page, met only by the query", &|| edit(|bytes| bytes[4096..8192].fill(0xff))),
        ("it came with a copy of the folder", &|| {
            fs::copy(project.path("run/.index.lock"), project.path("copy")).unwrap();
            fs::rename(project.path("copy"), project.path("run/.index.lock")).unwrap();
        }),
        ("its last step is gone", &|| fs::remove_file(project.path("run/manifests/step-000004.json")).unwrap()),
    ];
    for (cause, bring_about) in causes {
        forge_index(&project);
        bring_about();
        assert_eq!(response(), "so-so", "{cause}");
    }
    assert_eq!(count(&project), 14);

    let file = "run/trajectories/step-000001.jsonl";
    project.write(file, &project.read(file).replace("so-so", "super"));
    project.rlvr_with("query run --rebuild", COUNT).expect(1, &["step-000001.jsonl, line 4"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_index_goes_where_it_can_and_never_through_a_link() {
    let (project, _live) = Project::with_run();
    project.write("mine", "precious");
    std::os::unix::fs::symlink(project.path("mine"), project.path("run/index.sqlite")).unwrap();
    assert_eq!((count(&project), &*project.read("mine")), (json!(14), "precious"));

    // Modes do not bind root, so a folder in the lock's place stands for a run that cannot be written to.
    for name in ["run/index.sqlite", "run/.index.lock"] {
        fs::remove_file(project.path(name)).unwrap();
    }
    fs::create_dir(project.path("run/.index.lock")).unwrap();
    assert_eq!(count(&project), 14);
    let kept = fs::read_dir(project.path("cache/rlvr/indexes")).unwrap().next().unwrap().unwrap().path();
    assert!(kept.join("index.sqlite").exists() && !project.path("run/index.sqlite").exists());

    fs::remove_dir_all(project.path("cache")).unwrap();
    project.write("cache", "");
    assert_eq!(count(&project), 14);
}
