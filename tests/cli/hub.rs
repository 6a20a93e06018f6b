//! Models and task files from a mock of the Hub.

mod cache;
mod mock;
mod outages;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use self::mock::*;
use super::*;

fn train(project: &Project, hub: &str, options: &str) -> Ran {
    train_with_timeout(project, hub, options, "60")
}

fn train_with_timeout(project: &Project, hub: &str, options: &str, seconds: &str) -> Ran {
    command(project, hub, options, seconds).output().unwrap().into()
}

fn command(project: &Project, hub: &str, options: &str, seconds: &str) -> Command {
    let mut command = project.command(&format!("train run.toml --set steps=1 {options}"));
    command
        .env("HF_HUB_OFFLINE", "0")
        .env_remove("HUGGINGFACE_HUB_CACHE")
        .env_remove("HUGGING_FACE_HUB_TOKEN")
        .env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN")
        .env("TMPDIR", project.path(""))
        .env("HF_ENDPOINT", hub)
        .env("HF_HUB_DOWNLOAD_TIMEOUT", seconds)
        .env("NO_PROXY", "127.0.0.1");
    command
}

#[test]
fn a_hub_model_trains_like_its_folder_and_then_needs_no_network() {
    let project = Project::new();
    project.train("--set steps=1");
    train(&project, &serve(), "--set model.name=lab/tiny --set out=online").expect(0, &[]);
    for file in ["config.toml", "checkpoints/latest/adapter_config.json"] {
        assert!(project.read(&format!("online/{file}")).contains(COMMIT));
    }
    let (silent, address) = listen();
    train_with_timeout(&project, &address, "--set model.name=lab/tiny --set out=silent", "2").expect(0, &[]);
    drop(silent);
    train(&project, &address, "--set model.name=lab/tiny --set out=refused").expect(0, &[]);
    project.train("--set steps=1 --set model.name=lab/tiny --set out=offline");
    for run in ["online", "silent", "refused", "offline"] {
        assert_eq!(project.outcome(run), project.outcome("run"));
    }
}

#[test]
fn a_cached_model_starts_while_the_hub_is_overloaded() {
    let (project, hub) = (Project::new(), serve());
    train(&project, &hub, "--set model.name=lab/tiny").expect(0, &[]);
    for status in [429, 503] {
        let options = format!("--set model.name=lab/tiny --set out=run{status}");
        let ran = train(&project, &format!("{hub}/{status}"), &options).expect(0, &[]);
        assert!(!ran.stderr.contains("taking it"), "{}", ran.stderr);
    }
}

#[test]
fn a_file_that_another_process_is_downloading_is_waited_for() {
    let (project, locks) = (Project::new(), "hf/hub/.locks/models--lab--tiny");
    let tag = etag(project.read("tiny/config.json").as_bytes());
    fs::create_dir_all(project.path(locks)).unwrap();
    let lock = fs::File::create(project.path(&format!("{locks}/{tag}.lock"))).unwrap();
    lock.lock().unwrap();
    let mut command = command(&project, &serve(), "--set model.name=lab/tiny", "60");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let waited = log.any(|line| line.unwrap().contains("waiting for another process"));
    lock.unlock().unwrap();
    assert_eq!((waited, child.wait().unwrap().code()), (true, Some(0)));
}

#[test]
fn a_model_that_cannot_be_had_is_bad_input() {
    let (project, hub) = (Project::new(), serve());
    train(&project, &hub, "--set model.name=lab/unknown").expect(2, &["lab/unknown", "not found"]);
    assert!(!project.path("hf/hub/models--lab--unknown").exists());
    train(&project, &hub, "--set model.name=lab/flaky").expect(2, &["400"]);
    project
        .rlvr("train run.toml --set model.name=lab/flaky")
        .expect(2, &["generation_config.json is not in the cache"]);
    train(&project, &hub, "--set model.name=lab/gated").expect(2, &["lab/gated", "HF_TOKEN"]);
    train(&project, &hub, "--set model.name=lab/tiny --set model.revision=v9").expect(2, &["v9"]);
    for revision in ["/main", "../main", "main?x"] {
        train(&project, &hub, &format!("--set model.name=lab/tiny --set model.revision={revision}"))
            .expect(2, &["must be a branch, tag or commit"]);
    }
    train(&project, &hub, "--set model.name=lab/sharded").expect(2, &["HTTP error: 400"]);
    train(&project, &hub, "--set model.name=lab/tiny?x=1").expect(2, &["neither a folder nor a Hub id"]);
    let (silent, address) = listen();
    train_with_timeout(&project, &address, "--set model.name=lab/tiny", "1").expect(2, &["does not answer"]);
    drop(silent);
    train(&project, &address, "--set model.name=lab/tiny").expect(2, &["cannot be reached"]);
}

#[test]
fn task_files_come_from_the_hub_by_pattern_and_revision() {
    let (project, hub) = (Project::new(), serve());
    let tasks = |path| format!("--dry-run --set env.0.tasks=hf://datasets/lab/{path}");
    train(&project, &hub, &tasks("sums@v1/data/train-*.jsonl")).expect(0, &["6 training"]);
    train(&project, &hub, &tasks("sums@v1/data/test-0.jsonl")).expect(0, &["3 training"]);
    train(&project, &hub, &tasks("sums@v1/data/dev-*.jsonl")).expect(2, &["dev-*.jsonl"]);
    train(&project, &hub, &tasks("unknown/x.jsonl")).expect(2, &["lab/unknown", "not found"]);
    project.train(&tasks("sums@v1/data/test-0.jsonl")).expect(0, &["3 training"]);
    project.train(&tasks("sums@v1/data/train-*.jsonl")).expect(0, &["6 training"]);
}
