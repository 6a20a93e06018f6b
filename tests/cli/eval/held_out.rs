//! Only tasks that the policy is not trained on are called held out.

use super::*;

const GAME: &str = r#"
class Game:
    def reset(self, seed, **row):
        return f"Say {seed % MODULUS}."

    def on_message(self, text):
        return {"reward": int(text == "no such reply"), "done": True}
"#;

fn game(modulus: u32) -> Project {
    let project = Project::new();
    project.write("game.py", &GAME.replace("MODULUS", &modulus.to_string()));
    let env = "[[env]]\nkind = 'external'\ntasks = 'seeds'\ntrain_count = 40\neval_count = 12\n\
               external.class = 'game.py:Game'\n";
    let [head, rest] = [CONFIG.find("[[env]]"), CONFIG.find("[sampling]")].map(Option::unwrap);
    project.write("run.toml", &[&CONFIG[..head], env, &CONFIG[rest..]].concat());
    project
}

#[test]
fn tasks_are_held_out_by_what_they_ask() {
    let project = Project::new();
    let counts = |options: &str| {
        let found = project.rlvr(&format!("eval run.toml {options} --json")).expect(0, &[]).json().remove(0);
        json!([found["held_out"], found["trained_on"], found["unseen_pass_rate"].is_number()])
    };
    assert_eq!(counts(""), json!([true, 0, false]));
    assert_eq!(counts("--set env.0.eval_tasks=tasks.jsonl"), json!([false, 5, false]));
    project.rlvr("eval run.toml --set env.0.eval_tasks=tasks.jsonl").expect(0, &["training accuracy"]);

    project.write("copy.csv", "id,Problem,Answer\nx,what is  4 + 1?,5\ny,What is 9 + 1?,10\n");
    assert_eq!(counts("--set env.0.eval_tasks=copy.csv"), json!([false, 1, true]));
    let ran = project.train("--set steps=3 --set eval.at_start=true --set env.0.eval_tasks=copy.csv");
    assert!(ran.stdout.contains("1 of the tasks are trained on too") && !ran.stdout.contains("held-out"));
    project.rlvr("verify run --replay").expect(0, &[]);

    // Another config knows nothing of the run's tasks, and words its own otherwise.
    project.write("other.jsonl", &sums(20..22));
    let other = "--set env.0.tasks=other.jsonl --set env.0.eval_tasks=copy.csv --set env.0.instruction=Think.";
    assert_eq!(counts(other), json!([true, 0, false]));
    assert_eq!(counts(&format!("{other} --checkpoint run/checkpoints/latest")), json!([false, 1, true]));

    copy(&project.path("run/checkpoints/latest"), &project.path("best"));
    let swapped = "--set env.0.tasks=other.jsonl --set env.0.eval_tasks=tasks.jsonl --checkpoint best";
    assert_eq!(counts(swapped), json!([false, 5, false]));
}

#[test]
fn a_warm_start_counts_as_training() {
    let project = Project::new();
    let messages = json!([{"role": "user", "content": "What is 5 + 1?"}, {"role": "assistant", "content": "6"}]);
    project.write("data.jsonl", &json!({"messages": messages}).to_string());
    project.rlvr("sft run.toml --set sft.data=data.jsonl").expect(0, &[]);
    project.train("--from run-sft/checkpoints/latest --set steps=1 --set eval.at_start=true");
    assert!(json_lines(&project.read("run/eval.jsonl")).iter().all(|line| line["trained_on"] == 1));
    project.rlvr("verify run --replay").expect(0, &[]);
}

#[test]
fn a_seed_is_held_out_only_if_its_opening_is() {
    let project = game(9);
    project.rlvr("check run.toml").expect(0, &["overlap", "| Say "]);
    project.train("--set steps=3 --set eval.at_start=true");
    let opening = |episode: &Value| episode["turns"][0]["state"][0]["content"].clone();
    let trained: Vec<Value> = (1..=3).flat_map(|step| project.episodes("run", step)).map(|it| opening(&it)).collect();
    let asked = json_lines(&project.read("run/evals/step-000003.episodes.jsonl"));
    let seen = asked.iter().filter(|episode| trained.contains(&opening(episode))).count();
    assert!((1..12).contains(&seen));
    let lines = json_lines(&project.read("run/eval.jsonl"));
    let counts: Vec<_> = lines.iter().map(|line| json!([line["held_out"], line["trained_on"]])).collect();
    assert_eq!(counts, [json!([true, 0]), json!([false, seen])]);
    project.rlvr("verify run --replay --trust-code").expect(0, &[]);
}

#[test]
fn check_finds_tasks_that_are_all_alike() {
    game(1).rlvr("check run.toml").expect(1, &["fault: all 52 tasks that were compared ask \"Say 0.\""]);
    let damaged = game(9);
    damaged.write("game.py", &damaged.read("game.py").replace("Say", r"\frac{{1}}{{2}} of"));
    damaged.rlvr("check run.toml").expect(1, &["has lost a backslash"]);
    let project = Project::new();
    project.write("tasks.jsonl", &sums(0..5).replace("{\"question", "{\"prompt\": \"Be brief.\", \"question"));
    project.rlvr("check run.toml").expect(1, &["all 5 tasks that were compared ask \"Be brief.\""]);
}
