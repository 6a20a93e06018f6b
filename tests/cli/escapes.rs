//! Text that has lost a backslash never reaches a model, and stored runs that have such text still open.

use crate::{CONFIG, Project, sums};

const DAMAGED: &str = "{\"question\": \"What is 3 \\times 4?\", \"answer\": \"12\"}\n";

#[test]
fn a_config_is_refused_at_its_line_or_option() {
    let project = Project::new();
    let with = |line: &str| {
        project.write("run.toml", &CONFIG.replace("kind = \"math\"", &format!("kind = \"math\"\n{line}")));
        project.rlvr("check run.toml")
    };
    with(r#"instruction = "Put the answer in \boxed{}.""#).expect(2, &["line 13", "env.0.instruction", r"\\boxed"]);
    with(r#"system = "Assume x \neq 0.""#).expect(2, &["env.0.system", r"\\neq"]);
    with(r#"system = "Be brief.\nUse:\n\ttabs""#).expect(0, &[]);
    with(r"instruction = 'Put the answer in \boxed{}.'").expect(0, &[r"\boxed{}"]);
    project.rlvr(r#"check run.toml --set env.0.system="\frac{a}{b}""#).expect(2, &["--set env.0.system", r"\\frac"]);
    project.rlvr(r"check run.toml --set env.0.system=\frac{a}{b}").expect(0, &[r"\frac{a}{b}"]);
}

#[test]
fn a_stored_config_keeps_its_text() {
    let project = Project::new();
    std::fs::create_dir(project.path("old")).unwrap();
    let config = CONFIG.replace("kind = \"math\"", "kind = \"math\"\ninstruction = \"\\boxed{}\"");
    project.write("old/config.toml", &config);
    project.write("old/run.json", "{}");
    let paths =
        "--set out=run --set model.name=tiny --set env.0.tasks=tasks.jsonl --set env.0.eval_tasks=held-out.jsonl";
    project.rlvr(&format!("train old/config.toml --set steps=1 {paths}")).expect(0, &[]);
    project.rlvr("verify run --replay").expect(0, &[]);
    project.write("run.toml", &config);
    project.train("--resume --set steps=2");
    project.rlvr("train run.toml --set out=new").expect(2, &[r"\\boxed"]);
}

#[test]
fn every_column_that_is_shown_is_guarded() {
    let project = Project::new();
    for (row, status, said) in [
        (DAMAGED, 2, r"\\times"),
        (r#"{"question": "Which?", "options": ["\theta", "x"], "answer": "B"}"#, 2, "options.0"),
        (r#"{"question": "How far?", "context": "It is 5 \text{ km}.", "answer": 5}"#, 2, "context"),
        (r#"{"question": "How far is it?", "notes": "It is 5 \text{ km}.", "answer": 5}"#, 0, "notes"),
    ] {
        project.write("tasks.jsonl", row);
        project.rlvr("check run.toml").expect(status, &[said]);
    }
    project.write("tools.py", "def half() -> str:\n    \"\"\"Gives \\frac{x}{2}.\"\"\"\n    return '0.5'\n");
    project
        .rlvr("check run.toml --set env.0.tools.0.kind=function --set env.0.tools.0.function=tools.py")
        .expect(2, &["half", r"\\frac"]);
    project.write("chat.jsonl", r#"{"prompt": "Half?", "completion": "\boxed{0.5}"}"#);
    project.rlvr("sft run.toml --set sft.data=chat.jsonl").expect(2, &["chat.jsonl", r"\\boxed"]);
}

#[test]
fn a_large_set_only_loses_its_few_damaged_rows() {
    let project = Project::new();
    project.write("tasks.jsonl", &(sums(10..110) + DAMAGED));
    project.rlvr("check run.toml --limit 2").expect(0, &["100 train", "left out 1 of 101 rows", "line 101"]);
    project.write("tasks.jsonl", &(sums(10..110) + DAMAGED + DAMAGED));
    project.rlvr("check run.toml --limit 2").expect(2, &["2 of 102", "skip_bad_rows"]);
}

#[test]
fn golds_that_an_export_changed_are_read_right_or_named() {
    let project = Project::new();
    project.write(
        "a.csv",
        "answer,response\n0.1000000015,0.1\n0.3333333433,1/3\n0.1000000015,0.1000000015\n0.1000000015,0.11\n",
    );
    let passed: Vec<_> =
        project.rlvr("grade --env math a.csv").json().iter().map(|row| row["passed"] == true).collect();
    assert_eq!(passed, [true, true, true, false]);
    project
        .write("a.csv", "question,answer\nWhat is 2/8?,1/4/2026\nCats to dogs?,25:04:00\nWhat date is it?,1/4/2026\n");
    project.rlvr("check run.toml --set env.0.tasks=a.csv").expect(1, &["2 of 6 golds", "into a date", "into a time"]);
}
