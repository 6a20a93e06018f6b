//! The limits of task files, of an `[[env]]` table, and of an episode's turns and calls.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::{Project, Ran, copy, repository, sums};

const MIB: usize = 1 << 20;

fn check(project: &Project, tasks: &str) -> Ran {
    project.capped(&format!("check run.toml --set env.0.tasks={tasks}"))
}

/// With one environment, of these keys.
fn project(keys: &str) -> Project {
    let project = Project::new();
    project.write("run.toml", &format!("[model]\nname = 'tiny'\n[sampling]\nmax_tokens = 64\n[[env]]\n{keys}"));
    project
}

fn nested(levels: usize) -> String {
    format!("{}{}", "[".repeat(levels), "]".repeat(levels))
}

#[test]
fn a_file_holds_two_gib() {
    let project = Project::new();
    std::fs::File::create(project.path("sparse.jsonl")).unwrap().set_len((2 << 30) + 1).unwrap();
    for command in ["check run.toml --set env.0.tasks=", "grade --env math ", "sft run.toml --set sft.data="] {
        project.capped(&format!("{command}sparse.jsonl")).expect(2, &["sparse.jsonl", "more than 2 GiB", "split it"]);
    }
}

#[test]
fn a_gzip_file_unpacks_to_two_gib() {
    let project = Project::new();
    project.write("blank", &"\n".repeat(8 * MIB));
    let member = Command::new("gzip").arg("-c").arg(project.path("blank")).output().unwrap().stdout;
    std::fs::write(project.path("a.jsonl.gz"), member.repeat(257)).unwrap();
    check(&project, "a.jsonl.gz").expect(2, &["a.jsonl.gz", "unpacks to more than 2 GiB"]);
}

#[test]
fn parquet_is_refused_by_size_and_depth() {
    let project = Project::new();
    copy(&repository().join("tests/fixtures/parquet"), &project.path(""));
    for (file, cause) in [("repeated.parquet", "unpacks to more than 2 GiB"), ("deep.parquet", "more than 127 levels")]
    {
        check(&project, file).expect(2, &[file, cause]);
    }
}

#[test]
fn json_nests_127_levels() {
    let project = Project::new();
    for (levels, status, said) in [(127, 0, "1 train"), (128, 2, "127 levels"), (1_000_000, 2, "127 levels")] {
        project.write("a.jsonl", &format!(r#"{{"question": "1 + 1?", "answer": 2, "x": {}}}"#, nested(levels - 1)));
        check(&project, "a.jsonl").expect(status, &[said]);
    }
}

#[test]
fn toml_nests_80_levels() {
    let deep = [format!("x = {}", nested(81)), format!("x = {}", nested(100_000)), "x.".repeat(100_000) + "x = 1"];
    for keys in [
        "kind = 'workflow'\ntasks = 'invoices'\nworkflow.map = 'deep.toml'",
        "kind = 'support'\ntasks = 'orders'\nsupport.domain = 'deep.toml'",
    ] {
        let project = project(&format!("{keys}\ntrain_count = 1"));
        for text in &deep {
            project.write("deep.toml", &format!("version = 1\n{text}"));
            let said = project.capped("check run.toml").expect(2, &["deep.toml", "recurs"]).stderr;
            assert!(!said.contains("row 1"), "a task is blamed: {said}");
        }
    }
}

#[test]
fn a_prompt_has_one_mib_and_the_rest_of_a_row_may_be_large() {
    let project = Project::new();
    let row = |bytes| json!({"question": "a".repeat(bytes), "answer": 2, "completion": "2"}).to_string();
    for bytes in [MIB + 1, 16 * MIB] {
        project.write("a.jsonl", &format!("{}{}", sums(0..2), row(bytes)));
        check(&project, "a.jsonl").expect(2, &["a.jsonl, line 3", &format!("{bytes} bytes"), "1 MiB"]);
    }
    check(&project, "a.jsonl --set env.0.skip_bad_rows=true").expect(0, &["left out 1 of 3 rows"]);

    project.write("a.jsonl", &row(MIB).replace("question", "prompt"));
    project.capped("sft run.toml --set sft.data=a.jsonl").expect(2, &["a.jsonl, line 1", "1 MiB"]);

    project.write("a.jsonl", &json!({"question": "1 + 1?", "answer": 2, "notes": "a".repeat(16 * MIB)}).to_string());
    check(&project, "a.jsonl").expect(0, &["1 train"]);
}

#[test]
fn a_key_past_its_range_is_named() {
    let project = project("kind = 'search'\ntasks = 'facts'");
    for (setting, most) in [
        ("train_count=1000001", "to 1000000"),
        ("eval_count=9223372036854775807", "to 1000000"),
        ("level=4", "levels 1 to 3"),
        ("max_level=4294967295", "to 3"),
        ("max_turns=10001", "at most 10000"),
        ("max_tool_output=1048577", "to 1048576"),
        ("search.results=101", "to 100"),
        ("search.passage_words=10001", "to 10000"),
    ] {
        let key = setting.split('=').next().unwrap();
        project.capped(&format!("check run.toml --set env.0.{setting}")).expect(2, &[key, most]);
    }
}

#[test]
fn a_generator_that_runs_out_gives_what_it_has() {
    let project = project("kind = 'math'\ntasks = 'arithmetic'\ntrain_count = 1000000\neval_count = 1000000");
    let report = project.capped("check run.toml --limit 1 --json").expect(0, &[]).json().remove(0);
    assert_eq!(report["train_tasks"].as_u64().unwrap() + report["eval_tasks"].as_u64().unwrap(), 2160);
}

/// Plays one task against a server that makes `turns[n]`'s calls, each a tool and its arguments, at turn n.
/// Returns the evaluation, and the replies in the last request.
fn play(keys: &str, turns: Vec<Vec<(&'static str, Value)>>) -> (Value, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, requests)) = (listener.local_addr().unwrap(), mpsc::channel::<Value>());
    std::thread::spawn(move || {
        for (stream, calls) in listener.incoming().flatten().zip(turns.iter().cycle()) {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
            sender.send(serde_json::from_reader(reader.take(length)).unwrap()).unwrap();
            let call = |(name, arguments): &(&str, Value)| json!({"id": "a", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
            let message = json!({"content": null, "tool_calls": Vec::from_iter(calls.iter().map(call))});
            let choice = json!({"message": message, "finish_reason": "tool_calls"});
            let reply = json!({"choices": [choice], "usage": {"completion_tokens": 1}});
            _ = write!(&stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{reply}");
        }
    });
    let endpoint = format!("[eval]\nsamples = 1\nendpoint = {{ url = 'http://{address}/v1', model = 'm' }}");
    let project = project(&format!("{keys}\ntrain_count = 1\neval_count = 1\n{endpoint}"));
    let evaluation = project.capped("eval run.toml --json").expect(0, &[]).json().remove(0);
    let last = requests.try_iter().last().unwrap();
    let replies = last["messages"].as_array().unwrap().iter().skip_while(|it| it["role"] != "assistant");
    let replies = replies.filter(|it| it["role"] != "assistant").map(|it| it["content"].as_str().unwrap().to_owned());
    (evaluation, replies.collect())
}

fn compute(expression: &str) -> (&'static str, Value) {
    ("calculator", json!({ "expression": expression }))
}

const CALCULATOR: &str = "kind = 'calculator'\ntasks = 'arithmetic'";

#[test]
fn a_policy_that_never_answers_is_out_of_turns_at_max_turns() {
    let (evaluation, replies) = play(&format!("{CALCULATOR}\nmax_turns = 5"), vec![vec![compute("1"); 16]]);
    assert_eq!((&evaluation["out_of_turns_rate"], &evaluation["pass_rate"]), (&json!(1.0), &json!(0.0)));
    assert_eq!(replies, ["1"; 4 * 16]);
}

#[test]
fn a_call_past_a_limit_is_told_so_and_the_episode_goes_on() {
    let deep = |levels| ("calculator", json!({"expression": nested(levels).parse::<Value>().unwrap()}));
    let cases = [
        (vec![deep(31)], "must have the type"),
        (vec![deep(32)], "nested more than 32 deep"),
        (vec![compute(&"1".repeat(MIB))], "longer than 2000 bytes"),
        (vec![compute(&"(".repeat(1000))], "nested more than 64 deep"),
        (vec![compute("9^9^9")], "too large"),
        (vec![compute("10^2000")], "0\n[1901 characters left out]\n0"),
        (vec![compute("1"); 17], "16 calls at most"),
    ];
    let keys = format!("{CALCULATOR}\nmax_turns = {}\nmax_tool_output = 100", cases.len() + 1);
    let (_, replies) = play(&keys, cases.iter().map(|(calls, _)| calls.clone()).collect());
    assert!(replies.len() >= cases.len(), "{replies:?}");
    for (reply, (_, said)) in replies.iter().zip(cases) {
        assert!(reply.contains(said), "{reply}");
    }
}

#[test]
fn a_query_is_its_first_64_words() {
    let search = |unknown: usize| {
        let words: String = (0..unknown).map(|number| format!("zz{number} ")).collect();
        vec![("search", json!({"query": words + "town"}))]
    };
    let keys = "kind = 'search'\ntasks = 'facts'\nmax_turns = 4";
    let (_, replies) = play(keys, vec![search(63), search(64), search(50_000)]);
    assert!(replies[0].contains("is a town"), "{}", replies[0]);
    assert_eq!(replies[1..], ["Nothing found."; 2]);
}

#[test]
fn tasks_stay_within_the_memory_budget() {
    let project = Project::new();
    let check = |file: &str| {
        project.capped(&format!("check run.toml --limit 1 --set memory.budget=1MB --set env.0.tasks={file}"))
    };
    let table = |rows: usize| format!("question,answer\n{}", format!("{},1\n", "Why? ".repeat(2000)).repeat(rows));
    // Whatever the budget, 16 MiB are allowed: enough for a file of 6 MB and its rows, and for one of 10 MB alone.
    project.write("fits.csv", &table(600));
    project.write("rows.csv", &table(1000));
    std::fs::File::create(project.path("file.csv")).unwrap().set_len(1 << 30).unwrap();
    project.write("run.toml", "[[env]]\nkind = 'math'");
    check("fits.csv").expect(0, &["600 train"]);
    for file in ["rows.csv", "file.csv"] {
        check(file).expect(2, &[file, "do not fit in `memory.budget`, 1.0 MB"]);
    }
}
