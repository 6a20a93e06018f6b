//! `grade`, `check` and `envs`, and training with the user's own rewards and with the sandbox.

use serde_json::json;

use super::*;

#[test]
fn grade_prints_a_verdict_per_row_in_order() {
    let project = Project::new();
    let rows = [("1/2", "It is $\\boxed{0.5}$."), ("1/2", "It is 2."), ("", "It is 2.")];
    let rows = rows
        .map(|(answer, response)| format!("{}\n", json!({"question": "?", "answer": answer, "response": response})));
    project.write("rows.jsonl", &rows.concat());
    let lines = project.rlvr("grade --env math rows.jsonl").expect(0, &["1 of 3"]).json();
    let found = Vec::from_iter(
        lines.iter().map(|line| json!([line["outcome"], line["passed"], line["reward"], line["reason"].is_string()])),
    );
    assert_eq!(
        json!(found),
        json!([["scored", true, 1.0, true], ["scored", false, 0.0, true], ["ungradable", false, null, true]])
    );

    let shaped =
        project.rlvr("grade --config run.toml --set env.0.reward.1.unit=chars rows.jsonl").expect(0, &[]).json();
    assert_eq!(json!([shaped[1]["passed"], shaped[1]["reward"]]), json!([false, 0.5]));
    project.rlvr("grade --env maths rows.jsonl").expect(2, &["`math`"]);
    project.rlvr("grade --env math tasks.jsonl").expect(2, &["response"]);
    project.rlvr("grade rows.jsonl").expect(2, &["--env"]);
}

#[test]
fn check_lists_findings_and_fails_on_a_fault() {
    let project = Project::new();
    project.rlvr("envs").expect(0, &["math", "code", "arithmetic"]);
    project.write("tasks.jsonl", &(sums(0..6) + &sums(0..1)));
    let report = project.rlvr("check run.toml --json").expect(0, &[]).json().remove(0);
    let checks =
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|finding| finding["check"].as_str().unwrap()));
    assert!(checks.contains(&"duplicate") && checks.contains(&"overlap"), "{checks:?}");
    project.write("tasks.jsonl", &(sums(0..5) + "{\"question\": \"Why?\", \"answer\": \"\\\\frac{1}{\"}\n"));
    project.rlvr("check run.toml").expect(1, &["fault"]);
}

#[test]
fn check_and_a_dry_run_show_the_first_task_as_the_model_gets_it() {
    let project = Project::new();
    let row = |gold| json!({"passage": "Ann has 8.", "question": "How many?", "choices": [3, 8], "answer": gold, "topic": "t"});
    project.write("tasks.jsonl", &format!("{}\n{}\n", row(1), row(0)));
    let shown = ["<|im_start|>user", "| Ann has 8.", "| B. 8", "its gold: B (the option `8`)", "not used: `topic`"];
    project.rlvr("check run.toml").expect(0, &shown);
    project.train("--dry-run").expect(0, &shown);
    let report = project.rlvr("check run.toml --json").expect(0, &[]).json().remove(0);
    assert_eq!(report["first_task"]["unused_columns"], json!(["topic"]));
    assert_eq!(report["golds"]["multiple_choice"], json!({"tasks": 2, "commonest_letter": "A", "accuracy": 0.5}));
    project.train("--set steps=1");
    project.rlvr("verify run --replay").expect(0, &["replayed: 8 episodes"]);
}

/// Works for the audit, whose token ids are all 0, and then fails on the share of groups that `broken` picks.
fn train_with_reward(project: &Project, prompts: usize, broken: &str) -> Ran {
    let reward = format!(
        "import os, time\ndef score(completions, completion_ids, answer, **kwargs):\n    \
         if any(map(any, completion_ids)) and {broken}:\n        raise ValueError('the server is down')\n    \
         return [len(ids) / 20 for ids in completion_ids]\n"
    );
    project.write("reward.py", &reward);
    let python = "env.0.reward=[{kind='python',function='reward.py:score'}]";
    project.rlvr(&format!(
        "train run.toml --resume --set threads=2 --set steps=10 --set sampling.prompts={prompts} --set {python}"
    ))
}

#[test]
fn a_python_reward_trains_and_its_failures_are_counted_apart() {
    let project = Project::new();
    let log = train_with_reward(&project, 2, "answer[0] == '3'").expect(0, &["4 of 8 episodes are ungradable"]).stderr;
    assert_eq!(log.matches("Traceback").count(), 1, "{log}");
    let metrics = project.metrics("run");
    assert_eq!(metrics.iter().map(|line| line["episodes/ungradable"].as_u64().unwrap()).sum::<u64>(), 16);
    for episode in (1..=10).flat_map(|step| project.episodes("run", step)) {
        let expected = episode["segments"][0]["logprobs"].as_array().unwrap().len() as f64 / 20.0;
        assert!(episode["reward"] == expected || (episode["outcome"] == "ungradable" && episode["advantage"] == 0.0));
    }
}

#[test]
fn a_mostly_ungradable_run_stops_and_says_why() {
    let project = Project::new();
    // However often a restart script tries again.
    for _ in 0..7 {
        train_with_reward(&project, 2, "True").expect(1, &["could not be graded", "the server is down"]);
    }
    project.rlvr("verify run").expect(0, &["unfinished"]);
}

#[test]
fn code_trains_and_the_manifest_records_an_absent_sandbox() {
    let project = Project::new();
    let code = "env.0={kind='code',tasks='functions',train_count=4,eval_count=1}";
    project.train(&format!("--set steps=1 --set {code} --set sandbox.mode=none"));
    assert_eq!(project.metrics("run")[0]["episodes/ungradable"], 0);
    let run = rlvr_ledger::Run::open(&project.path("run")).unwrap().unwrap();
    assert_eq!(run.manifest(1).unwrap().provenance.sandbox, "none");
}

#[test]
fn a_signal_that_also_kills_the_reward_commits_nothing() {
    let project = Project::new();
    let as_a_scheduler_does = "(os.kill(os.getppid(), 15), time.sleep(0.3), os.kill(os.getpid(), 9))";
    train_with_reward(&project, 1, as_a_scheduler_does).expect(143, &["--resume"]);
    project.rlvr("verify run").expect(0, &["0 steps"]);
}

#[test]
fn a_stop_does_not_wait_for_groups_that_are_not_being_scored_yet() {
    let project = Project::new();
    // Of several workers, only one can make the folder.
    let first_call_stops =
        "(open('calls', 'a').write('x'), os.system('mkdir first 2>&-') or os.kill(os.getppid(), 2), time.sleep(0.2))";
    train_with_reward(&project, 40, first_call_stops).expect(130, &[]);
    assert!(project.read("calls").len() < 20);
}
