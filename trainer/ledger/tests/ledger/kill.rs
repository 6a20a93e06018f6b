//! Whatever a kill leaves behind verifies, resumes, and ends like an unbroken run.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rlvr_ledger::{Run, SigningKey, verify};
use tempfile::TempDir;

use crate::sample::*;

#[track_caller]
fn check_recovery(dir: &Path, keys: &[SigningKey; 2], unbroken: &Files) {
    if Run::open(dir).unwrap().is_some() {
        verify(dir, &[]).unwrap();
    }
    finish(dir, keys);
    let report = verify(dir, &keys.each_ref().map(SigningKey::public)).unwrap();
    assert_eq!((report.steps, report.sealed, report.uncommitted), (4, true, None));
    let files = read_files(dir);
    assert!(files.keys().eq(unbroken.keys()), "{:?}", files.keys());
    for derived in ["sft.jsonl", "config.toml", "public-key.pem"] {
        assert_eq!(files[derived], unbroken[derived], "{derived}");
    }
}

/// Lays down a finished run write by write, in the writer's order, and stops during and after each.
#[test]
fn a_run_recovers_from_every_write() {
    let keys = two_keys();
    let unbroken = finished_files(&keys);
    let whole = |name: &str| (name.to_owned(), unbroken[name].clone());
    let rows: Vec<&[u8]> = unbroken["sft.jsonl"].split_inclusive(|&byte| byte == b'\n').collect();

    let mut writes = vec![whole(".lock"), whole("run.json"), ("sft.jsonl".into(), Vec::new())];
    writes.push(("public-key.pem".into(), keys[0].public().to_pem().into()));
    writes.push(("config.toml".into(), b"steps = 2\n".into()));
    for step in 1..=4 {
        writes.extend((step == 3).then(|| whole("public-key.pem")));
        writes.push(whole(&format!("trajectories/step-00000{step}.jsonl")));
        writes.push(whole(&format!("manifests/step-00000{step}.json")));
        writes.extend((step == 3).then(|| whole("config.toml")));
        let sft = rows[..2 * step].concat();
        writes.extend([40, 1, 0].map(|short| ("sft.jsonl".into(), sft[..sft.len() - short].to_vec())));
        if step % 2 == 0 {
            writes.push(whole(&format!("checkpoints/step-00000{step}/weights")));
            writes.push(whole(&format!("checkpoints/step-00000{step}/state/moments")));
            writes.push(whole(&format!("seals/step-00000{step}.json")));
        }
    }

    let mut files = Files::new();
    for (name, bytes) in writes {
        let mut interrupted = files.clone();
        if !name.starts_with("checkpoints") {
            let temporary = Path::new(&name).with_file_name(".rlvr-tmp-abc123");
            interrupted.insert(temporary.to_str().unwrap().into(), bytes[..bytes.len() / 2].into());
        }
        check_recovery(write_files(&interrupted).path(), &keys, &unbroken);
        files.insert(name, bytes);
    }
    assert_eq!(files, unbroken);
}

/// The test runs itself as the writer, in the folder that this variable names.
const CHILD: &str = "RLVR_LEDGER_TEST_CHILD";

#[test]
fn a_run_recovers_from_sigkill() {
    let keys_in = |dir: &Path| ["a.pem", "b.pem"].map(|name| SigningKey::load_or_create(&dir.join(name)).unwrap());
    if let Some(dir) = env::var_os(CHILD) {
        return finish(&Path::new(&dir).join("run"), &keys_in(Path::new(&dir)));
    }
    let dir = TempDir::new().unwrap();
    let (run, keys) = (dir.path().join("run"), keys_in(dir.path()));
    let unbroken = finished_files(&keys);
    let moments = ["", "run.json", "trajectories/step-000001.jsonl", "seals/step-000002.json"];
    for awaited in moments.into_iter().chain(["trajectories/step-000003.jsonl", "manifests/step-000003.json"]) {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "kill::a_run_recovers_from_sigkill"])
            .env(CHILD, dir.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while !run.join(awaited).exists() && child.try_wait().unwrap().is_none() {
            sleep(Duration::from_micros(100));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(run.join(awaited).exists(), "the writer stopped before it wrote {awaited}");
        check_recovery(&run, &keys, &unbroken);
        std::fs::remove_dir_all(&run).unwrap();
    }
}
