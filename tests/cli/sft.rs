//! `rlvr sft`: its sources, its checkpoints in other commands, and stopping and resuming.

use super::resume::{send, start_until};
use super::*;

impl Project {
    #[track_caller]
    pub fn sft(&self, options: &str) -> Ran {
        self.rlvr(&format!("sft run.toml {options}")).expect(0, &[])
    }

    /// All of a warm start that must not depend on threads, kills or resumes.
    pub fn warmed(&self, out: &str) -> Vec<String> {
        let files =
            ["rlvr_state.json", "rlvr_sft.json"].map(|name| self.read(&format!("{out}/checkpoints/latest/{name}")));
        let lines =
            self.metrics(out).into_iter().map(|it| format!("{} {} {}", it["step"], it["loss"], it["grad_norm"]));
        lines.chain(files).collect()
    }
}

fn chats(count: usize) -> String {
    (0..count).map(|n| format!("{{\"prompt\": \"What is {n} + 1?\", \"completion\": \"{}\"}}\n", n + 1)).collect()
}

#[test]
fn one_config_learns_the_oracles_solutions_and_then_trains_from_them() {
    let project = Project::new();
    let more = "\n[sft]\nepochs = 60\nlr = 0.01\n\n[eval]\ntemperature = 0\n";
    let config = CONFIG.replace("held-out.jsonl", "tasks.jsonl").replace("rank = 4", "rank = 0");
    let config = format!("from = \"run-sft/checkpoints/latest\"\n{config}{more}").replace("every = 4", "every = 0");
    project.write("run.toml", &config);
    project.sft("--dry-run").expect(0, &["5 examples", "60 steps", "user: What is 0 + 1?", "assistant (trained): "]);
    assert!(!project.path("run-sft").exists());

    project.sft("").expect(0, &["step 60/60  loss 0.", "checkpoint: ", "step-000060"]);
    let evaluated = project.rlvr("eval run.toml --checkpoint run-sft/checkpoints/latest --json").expect(0, &[]);
    assert_eq!(evaluated.json()[0]["pass_rate"], 1.0);
    project.train("--set steps=1");
    assert_eq!(project.read("run/start-checkpoint/rlvr_sft.json"), project.read("run-sft/rlvr_sft.json"));
    project.train("--set steps=2 --resume --set sft.lr=0.5");
    project.rlvr("verify run --retrain").expect(0, &["sealed"]);
    project.rlvr("sft run.toml --set sft.out=run --resume").expect(2, &["a run of `rlvr train`", "`sft.out`"]);
}

#[test]
fn a_runs_own_rows_and_every_export_of_them_give_the_same_examples() {
    let project = Project::new();
    project.train("--set steps=2 --set sft_filter.keep_failed=true --set sft_filter.keep_truncated=true");
    let examples = |name: &str, data: &str| {
        project.sft(&format!("--set sft.data={data} --set sft.out={name}-sft --set sft.steps=1"));
        let origin: Value = serde_json::from_str(&project.read(&format!("{name}-sft/rlvr_sft.json"))).unwrap();
        (origin["examples"].as_u64().unwrap(), origin["inputs"]["examples"].clone())
    };
    let own = examples("own", "run/sft.jsonl");
    assert_eq!(own.0 as usize, project.read("run/sft.jsonl").lines().count());
    for (kind, format) in [("chat", "jsonl"), ("prompt-completion", "parquet")] {
        let line = format!("export run --out {kind} --kind {kind} --format {format} --passed any --keep-truncated");
        project.rlvr(&line).expect(0, &[]);
        assert_eq!(examples(kind, &format!("{kind}/train.{format}")), own);
    }
}

#[test]
fn a_model_learns_to_close_the_reasoning_that_its_template_opens_and_its_runs_teach_the_same() {
    let project = Project::new();
    let template = project.read("tiny/chat_template.jinja");
    project.write("tiny/chat_template.jinja", &format!("{template}<think>{{{{ '\\n' }}}}"));
    let shaping = CONFIG.lines().find(|line| line.starts_with("reward")).unwrap();
    let rewards = "reward = [{ kind = 'correct' }, { kind = 'format', regex = '(?s)^<think>.+</think>' }]";
    let config = CONFIG.replace("held-out", "tasks").replace("rank = 4", "rank = 0").replace(shaping, rewards);
    let more = "[sft]\nepochs = 90\nlr = 0.01\n[eval]\ntemperature = 0\n";
    project.write("run.toml", &(config.replace("max_tokens = 16", "max_tokens = 24\ntemperature = 0.1") + more));
    let replies = [
        serde_json::json!({"content": "1"}),
        serde_json::json!({"content": "<think>\nhm\n</think>\n\n2"}),
        serde_json::json!({"content": "3", "reasoning_content": "hm"}),
        serde_json::json!({"content": "hm\n</think>\n\n4"}),
        serde_json::json!({"content": "<think>\n\n</think>\n\n5"}),
        serde_json::json!({"content": "<think>\nIt is"}),
    ];
    let row = |(n, mut reply): (u32, Value)| {
        reply["role"] = "assistant".into();
        format!("{{\"prompt\": \"What is {n} + 1?\", \"completion\": [{reply}]}}\n")
    };
    project.write("chats.jsonl", &(0..).zip(replies).map(row).collect::<String>());
    project.sft("--set sft.data=chats.jsonl").expect(0, &["1 of 6 examples end inside their reasoning"]);
    let found = project.rlvr("eval run.toml --checkpoint run-sft/checkpoints/latest --json").expect(0, &[]).json();
    assert_eq!([&found[0]["pass_rate"], &found[0]["format_rate"], &found[0]["rewards"]["format"]], [1.0; 3]);

    project.train("--from run-sft/checkpoints/latest --set steps=1 --set sampling.prompts=5 --set env.0.shuffle=false");
    project.rlvr("verify run --replay").expect(0, &[]);
    project.rlvr("show run s1-g1-r0").expect(0, &["<think>"]);
    project.rlvr("export run --out data").expect(0, &[]);
    let examples = |(name, data): (&str, &str)| {
        project.sft(&format!("--set sft.data={data} --set sft.out={name} --set sft.steps=1"));
        json_lines(&project.read(&format!("{name}/rlvr_sft.json")).replace('\n', ""))[0]["inputs"]["examples"].clone()
    };
    let [given, own, exported] =
        [("a", "chats.jsonl"), ("b", "run/sft.jsonl"), ("c", "data/train.jsonl")].map(examples);
    assert_eq!([&own, &exported], [&given; 2]);
    assert_eq!(json_lines(&project.read("run/sft.jsonl"))[3]["messages"][1]["content"], "<think>\nhm\n</think>\n\n4");
}

#[test]
fn signals_kills_and_extensions_end_as_an_unbroken_warm_start_does() {
    let project = Project::new();
    project.write("chats.jsonl", &chats(5));
    project.sft("--set sft.out=first --set sft.steps=1");
    let options = "--set sft.data=chats.jsonl --set sft.batch=2 --set sft.warmup=2 --set checkpoint.every=7 --resume";
    project.sft(&format!("{options} --set sft.epochs=40 --set sft.out=unbroken --from first/checkpoints/latest"));
    project.sft(&format!("{options} --set sft.steps=2 --from first/checkpoints/latest"));
    fs::remove_dir_all(project.path("first")).unwrap();

    let line = format!("sft run.toml {options} --set sft.epochs=40");
    for (signal, status) in [("INT", Some(130)), ("KILL", None), ("TERM", Some(143))] {
        let (mut child, _log) = start_until(&project, &line, "tokens/s");
        send("STOP", &child);
        project.rlvr(&line).expect(2, &["another process"]);
        send(signal, &child);
        send("CONT", &child);
        assert_eq!(child.wait().unwrap().code(), status);
        let last = format!("run-sft/checkpoints/step-{:06}", project.metrics("run-sft").len());
        assert!(status.is_none() || project.path(&last).exists());
    }
    fs::rename(project.path("run-sft"), project.path("moved")).unwrap();
    project.rlvr("sft moved/config.toml --resume --set threads=1").expect(0, &["step 120/120"]);
    assert!(!project.rlvr("sft moved/config.toml --resume").expect(0, &["step-000120"]).stderr.contains("tokens/s"));
    assert_eq!(project.warmed("moved"), project.warmed("unbroken"));
}

#[test]
fn what_would_lose_or_spoil_a_warm_start_is_refused() {
    let project = Project::new();
    project.write("run.toml", "[model]\nname = \"tiny\"\n[sft]\ndata = \"chats.jsonl\"\nout = \"warm\"\nsteps = 2\n");
    project.write("chats.jsonl", &chats(5));
    project.write("other.jsonl", &chats(4));
    project.write("bad.jsonl", &format!("{}{{\"prompt\": \"?\"}}\n", chats(2)));
    project.write("empty.jsonl", "");
    project.sft("");
    let before = project.warmed("warm");
    for (options, expected) in [
        ("", "already holds a warm start; continue it with --resume"),
        ("--resume --set sft.lr=0.5", "`sft.lr` was 0.0002 and is now 0.5"),
        ("--resume --set sft.steps=1", "it was to have 2 steps"),
        ("--resume --set sft.data=other.jsonl", "the tokens of the examples"),
        ("--resume --from warm/checkpoints/latest", "the checkpoint that it started from"),
        ("--set sft.out=new --from warm/checkpoints/latest --set lora.rank=2", "[lora] needs rank = 16"),
        ("--set sft.out=chats.jsonl", "is a file"),
        ("--set sft.out=new --set out=new", "is also `out`"),
        ("--set sft.out=new --set sft.data=bad.jsonl", "bad.jsonl, line 3"),
        ("--set sft.out=new --set sft.data=empty.jsonl", "no rows"),
        ("--set sft.out=new --set sft.data=missing.jsonl", "no such file"),
        ("--set sft.out=new --set sft.max_tokens=5", "5 of 5 examples are longer"),
        ("--set sft.out=new --set memory.budget=2MB", "lower `sft.max_tokens`"),
        ("--set sft.learning_rate=1", "did you mean `sft.lr`"),
        ("--set sft.batch=0", "`sft.batch` is 0"),
        ("--set sft.keep_failed=true", "did you mean `sft_filter.keep_failed`"),
    ] {
        project.rlvr(&format!("sft run.toml {options}")).expect(2, &[expected]);
    }
    project.rlvr("train run.toml").expect(2, &["[[env]]"]);
    assert!(project.warmed("warm") == before && !project.path("new").exists());
    project
        .sft("--set sft.out=new --set sft.data=bad.jsonl --set sft.skip_bad_rows=true")
        .expect(0, &["left out 1 of 3"]);
}
