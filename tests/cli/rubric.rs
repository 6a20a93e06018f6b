//! A rubric through the executable: grading, training, metrics, monitors and replay.

use serde_json::json;

use crate::{CONFIG, Project, repository};

const REWARDS: &str = r#"
[[env.reward]]
kind = "overlong"
max = 16

[[env.reward]]
kind = "rubric"
column = "rubric"
criteria = [
  { name = "vowel", kind = "regex", regex = '^\W*[aeiou]', weight = 2 },
  { kind = "finished" },
  { kind = "verifier", verifier = { kind = "python", function = "reward.py:even" } },
  { name = "watch", kind = "contains", text = "a", whole_words = false, weight = 0, reads_reasoning = true },
]
"#;

fn project(rewards: &str) -> Project {
    let project = Project::new();
    let config = CONFIG.lines().map(|line| if line.starts_with("reward =") { rewards } else { line });
    project.write("run.toml", &config.collect::<Vec<_>>().join("\n"));
    project.write("reward.py", "def even(completions, **_):\n    return [1 - len(text) % 2 for text in completions]\n");
    for (file, numbers) in [("tasks.jsonl", 0..5), ("held-out.jsonl", 5..8)] {
        let own = |n: u32| json!([{"name": format!("has {n}"), "kind": "contains", "text": n}]);
        let row = |n| format!("{}\n", json!({"prompt": format!("Say {n}."), "rubric": own(n)}));
        project.write(file, &numbers.map(row).collect::<String>());
    }
    project
}

#[test]
fn every_criterion_is_recorded_measured_and_replayed() {
    let project = project(REWARDS);
    project.train("--set steps=2");
    let metrics = project.metrics("run").remove(0);
    let names = metrics.as_object().unwrap().keys();
    let names: Vec<_> = names.filter_map(|name| name.strip_prefix("rewards/rubric/")?.strip_suffix("/mean")).collect();
    assert_eq!(names, ["even", "finished", "row", "vowel", "watch"]);
    let (episodes, mut flagged) = ([project.episodes("run", 1), project.episodes("run", 2)].concat(), 0);
    for episode in &episodes {
        let turn = &episode["turns"][0];
        let verdict = |name: &str| turn["verdicts"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        assert_ne!(verdict("rubric/finished")["passed"], episode["truncated"]);
        assert!(turn["verdicts"][6]["name"].as_str().unwrap().starts_with("rubric/row/has "));
        flagged += usize::from(turn["action"].as_str().unwrap().contains('a'));
    }
    let query = "SELECT count(*) AS n FROM verdicts WHERE name = 'rubric/watch' AND passed";
    let found = crate::Ran::from(project.command("query run --json").arg(query).output().unwrap()).expect(0, &[]);
    assert!(flagged > 0 && found.json() == [json!({"n": flagged})], "{flagged}: {}", found.stdout);

    project.rlvr("verify run --replay").expect(2, &["--skip-reward rubric"]);
    project.rlvr("verify run --replay --retrain --trust-code").expect(0, &[]);
    std::fs::remove_file(project.path("reward.py")).unwrap();
    project.rlvr("verify run --replay --skip-reward rubric").expect(0, &["rubric"]);
}

#[test]
fn a_monitor_changes_no_weight() {
    let broken = "{ kind = 'verifier', weight = 0, verifier = { kind = 'python', function = 'broken.py:f' } }";
    let states = ["", broken].map(|monitor| {
        let criteria = format!("{{ kind = 'regex', regex = '^\\W*[a-m]' }}, {monitor}");
        let project = project(&format!("reward = [{{ kind = 'rubric', criteria = [{criteria}] }}]"));
        project.write("broken.py", "def f(completions, **_):\n    return [None] * len(completions)\n");
        project.train("--set steps=2");
        assert!(project.metrics("run").iter().any(|line| line["grad_norm"].as_f64().unwrap() > 0.0));
        project.read("run/checkpoints/latest/rlvr_state.json")
    });
    assert_eq!(states[0], states[1]);
}

#[test]
fn grade_shows_each_instruction() {
    let project = Project::new();
    let row = json!({
        "prompt": "Name a colour in quotes, with no commas.",
        "instruction_id_list": ["startend:quotation", "punctuation:no_comma"],
        "kwargs": [{}, {}],
        "response": "\"Red, of course\"",
    });
    project.write("rows.jsonl", &row.to_string());
    let line = project.rlvr("grade --env instructions --set env.0.partial_credit=true rows.jsonl").json().remove(0);
    assert_eq!((&line["reward"], &line["passed"]), (&json!(0.5), &json!(false)));
    let reason = "commas: 1, and exactly 0 wanted";
    let expected = json!({"name": "correct/punctuation:no_comma", "score": 0.0, "passed": false, "reason": reason});
    assert_eq!(line["criteria"][1], expected);
}

#[test]
fn the_shipped_instructions_pass_their_check() {
    let project = Project::new();
    project.write("shipped.toml", &std::fs::read_to_string(repository().join("configs/instructions.toml")).unwrap());
    let small = "--set model.name=tiny --set env.0.train_count=40 --set env.0.eval_count=7";
    project.rlvr(&format!("check shipped.toml {small}")).expect(0, &["47"]);
}
