//! What a checkpoint hands on: its place in the tasks, how to sample from it, and a warm start's signature.

use serde_json::json;

use super::*;

impl Project {
    /// One value for each group of the first `steps` steps.
    fn drawn(&self, run: &str, steps: usize, field: &str) -> Vec<Value> {
        (1..=steps)
            .flat_map(|step| self.episodes(run, step).into_iter().step_by(4))
            .map(|it| it[field].clone())
            .collect()
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

#[test]
fn a_run_from_a_checkpoint_goes_on_in_its_tasks_with_other_random_numbers() {
    let project = Project::new();
    project.write("tasks.jsonl", &sums(10..19));
    project.write("other.jsonl", &sums(20..29));
    project.train("--set out=unbroken");
    project.train("--set out=first --set steps=2");
    project.train("--set out=second --set steps=1 --from first/checkpoints/latest");
    project.train("--set out=second --set steps=2 --resume");
    // By way of other tasks and of a warm start, from a copy, and with another seed.
    project.train("--set out=aside --set steps=1 --set env.0.tasks=other.jsonl --from second/checkpoints/latest");
    project.sft("--set sft.steps=1 --from aside/checkpoints/latest");
    copy(&project.path("run-sft/checkpoints/latest"), &project.path("copied"));
    project.train("--set out=third --set steps=2 --set seed=7 --from copied").expect(0, &["after the 8 tasks"]);

    let chain = |field| ["first", "second", "third"].map(|run| project.drawn(run, 2, field)).concat();
    assert_eq!(chain("task_id"), project.drawn("unbroken", 6, "task_id"));
    assert_eq!(chain("seed").iter().map(Value::to_string).collect::<std::collections::HashSet<_>>().len(), 12);
    for run in ["second", "aside", "third"] {
        project.rlvr(&format!("verify {run} --replay --retrain")).expect(0, &["bit for bit"]);
    }
}

#[test]
fn a_model_is_served_as_it_was_evaluated() {
    let project = Project::new();
    let base = json!({"eos_token_id": 2, "pad_token_id": 0, "top_k": 20, "min_p": 0.1, "repetition_penalty": 1.1});
    project.write("tiny/generation_config.json", &base.to_string());
    let served = json!({"pad_token_id": 0, "eos_token_id": [2], "do_sample": true, "temperature": 0.7, "top_p": 0.9, "top_k": 0});
    let options = "--set steps=1 --set sft.steps=1 --set sampling.temperature=0.7 --set eval.top_p=0.9";
    project.train(&format!("{options} --set out=full --set lora.rank=0"));
    project.sft(&format!("{options} --set lora.rank=0"));
    project.train(options);
    copy(&project.path("run/checkpoints/latest"), &project.path("copied"));
    project.rlvr("merge copied --out merged").expect(0, &[]);
    for model in ["full/checkpoints/latest", "run-sft/checkpoints/latest", "merged"] {
        assert_eq!(project.read_json(&format!("{model}/generation_config.json")), served, "{model}");
    }
    project.rlvr("verify full --retrain").expect(0, &["bit for bit"]);
}

#[test]
fn a_warm_start_is_signed_and_a_run_is_traced_to_it() {
    let project = Project::new();
    project.write("other.pem", &project.rlvr("keygen other-key.pem").expect(0, &[]).stdout);
    project.sft("--set sft.steps=6");
    project.sft("--set sft.steps=6 --set sft.out=other --set seed=1");
    let found = project.rlvr("verify run-sft --key run-sft/public-key.pem --json").expect(0, &[]).json().remove(0);
    assert_eq!(
        (&found["sealed"], &found["inputs"]),
        (&json!(true), &project.read_json("run-sft/rlvr_sft.json")["inputs"])
    );
    project.rlvr("verify run-sft --key other.pem").expect(1, &["not a pinned key"]);

    project.train("--set steps=1 --from run-sft/checkpoints/latest");
    let parent = project.rlvr("verify run --json").expect(0, &[]).json().remove(0)["warm_start"].take();
    assert_eq!(parent["checkpoint"], found["checkpoints"]["checkpoints/step-000006"]);
    project.rlvr("verify run/start-checkpoint").expect(0, &["step 6 of a warm start"]);

    for (damage, place) in [
        ("echo >> config.toml", "config.toml"),
        ("echo >> rlvr_sft.json", "rlvr_sft.json"),
        ("echo >> metrics.jsonl", "metrics.jsonl"),
        ("echo >> checkpoints/step-000004/adapter_config.json", "step-000004/adapter_config.json"),
        ("touch checkpoints/step-000006/more.py", "more.py"),
        ("rm checkpoints/step-000004/signature.json", "step-000004/signature.json"),
        ("rm -r checkpoints/step-000006", "step-000006"),
        ("cp ../other/checkpoints/step-000004/* checkpoints/step-000004", "another warm start"),
        ("ln -sfn step-000004 checkpoints/latest", "latest"),
    ] {
        let script = format!("rm -rf damaged && cp -RP run-sft damaged && cd damaged && {damage}");
        assert!(Command::new("sh").args(["-c", &script]).current_dir(project.path("")).status().unwrap().success());
        project.rlvr("verify damaged").expect(1, &[place]);
    }
}
