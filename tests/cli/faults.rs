//! What goes wrong around a run. Each fault gives a clear error or none, and the run ends as an unbroken one would.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::resume::{STATEFUL, send, start_until};
use super::*;

/// Trains with `STATEFUL` into the folder `unbroken`, and returns the outcome.
fn unbroken(project: &Project, options: &str) -> Vec<String> {
    project.train(&format!("{STATEFUL} {options} --set out=unbroken"));
    project.outcome("unbroken")
}

/// The manifest and the episodes of each committed step.
fn committed(project: &Project, run: &str) -> Vec<String> {
    let read = |step| {
        let manifest = fs::read_to_string(project.path(&format!("{run}/manifests/step-{step:06}.json"))).ok()?;
        Some(manifest + &project.read(&format!("{run}/trajectories/step-{step:06}.jsonl")))
    };
    (1..).map_while(read).collect()
}

fn run(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

fn shell(project: &Project, script: &str) -> bool {
    Command::new("sh").args(["-c", script]).current_dir(project.path("")).output().unwrap().status.success()
}

/// Runs `line` with the folder `disk` on a file system of `kib`, and says what its error is to name. Where none can be
/// mounted, that is the size of the largest file.
fn on_small_disk(project: &Project, kib: usize, line: &str) -> (Ran, &'static str) {
    fs::create_dir_all(project.path("disk")).unwrap();
    if !shell(project, "unshare -Urm mount -t tmpfs small disk") {
        let script = format!("trap '' XFSZ; ulimit -f {}; exec \"$@\"", 2 * kib);
        return (run(project.behind(&["sh", "-c", &script, "sh"], line)), "File too large");
    }
    let script = format!(
        "mv disk kept && mkdir disk && mount -t tmpfs -o size={kib}k small disk && cp -a kept/. disk || exit 99
         \"$@\"; status=$?
         rm -r kept && cp -a disk kept && umount disk && rmdir disk && mv kept disk && exit $status; exit 99"
    );
    (run(project.behind(&["unshare", "-Urm", "sh", "-c", &script, "sh"], line)), "No space left on device")
}

/// Resumes on a disk that grows by `kib` each time until the work fits, and calls `check` after each failure.
fn outgrow(project: &Project, kib: usize, line: &str, mut check: impl FnMut()) {
    for attempt in 1..200 {
        let (ran, cause) = on_small_disk(project, attempt * kib, line);
        if ran.status == Some(0) {
            return assert!(attempt > 2, "the disk was hardly ever full");
        }
        let ran = ran.expect(1, &[]);
        let error = ran.stderr.lines().last().unwrap();
        assert!(error.contains("disk/run") && error.contains(cause), "{error}");
        check();
    }
    panic!("it never fitted");
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let project = Project::new();
    let (expected, mut before) = (unbroken(&project, ""), Vec::new());
    outgrow(&project, 16, &format!("train run.toml {STATEFUL} --resume --set out=disk/run"), || {
        let now = committed(&project, "disk/run");
        assert!(now.starts_with(&before));
        if !now.is_empty() {
            project.rlvr("verify disk/run").expect(0, &["unfinished"]);
        }
        before = now;
    });
    assert!(committed(&project, "disk/run").starts_with(&before));
    assert_eq!(project.outcome("disk/run"), expected);
}

#[test]
fn a_warm_start_outlasts_a_full_disk_and_gives_back_half_a_checkpoint() {
    let project = Project::new();
    project.sft("--set sft.out=unbroken");
    outgrow(&project, 12, "sft run.toml --resume --set sft.out=disk/run", || {
        let partial = project.path("disk/run/checkpoints/.partial");
        assert!(!partial.exists() || partial.join("rlvr_state.json").exists());
    });
    assert_eq!(project.warmed("disk/run"), project.warmed("unbroken"));
}

/// The command, bound by the modes of files even where the tests run as root.
fn unprivileged(project: &Project, line: &str) -> Command {
    fs::create_dir_all(project.path("probe")).unwrap();
    fs::set_permissions(project.path("probe"), fs::Permissions::from_mode(0o555)).unwrap();
    if fs::write(project.path("probe/file"), "").is_err() {
        return project.command(line);
    }
    project.behind(&["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"], line)
}

/// A reward that keeps one trainer in the middle of a step, for as long as the file `held` is there.
const GATE: &str = r#"
import os, time

def score(completions, **columns):
    if os.path.exists("PROJECT/hold") and os.path.exists("PROJECT/run/manifests/step-000002.json"):
        os.rename("PROJECT/hold", "PROJECT/held")
        while os.path.exists("PROJECT/held"):
            time.sleep(0.01)
    return [0.0 for _ in completions]
"#;

fn gated() -> Project {
    let project = Project::new();
    project.write("gate.py", &GATE.replace("PROJECT", project.0.path().to_str().unwrap()));
    let reward = r#"max = 16 }, { kind = "python", function = "gate.py:score" }]"#;
    project.write("run.toml", &CONFIG.replace("max = 16 }]", reward));
    project
}

/// Runs `command`, and does `fault` while step 3 is being scored.
fn during_step_3(project: &Project, mut command: Command, fault: impl FnOnce()) -> Ran {
    project.write("hold", "");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !project.path("held").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before step 3");
        std::thread::sleep(Duration::from_millis(10));
    }
    fault();
    fs::remove_file(project.path("held")).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_read_only_folder_stops_training_and_can_still_be_read() {
    let project = gated();
    let (expected, line) = (unbroken(&project, ""), format!("train run.toml {STATEFUL} --resume"));
    // The report's thread may take a temporary file away from under `chmod`.
    let protect = || assert!((0..3).any(|_| shell(&project, "chmod -R a-w run")));
    during_step_3(&project, unprivileged(&project, &line), protect).expect(1, &["step-000003", "Permission denied"]);
    let before = committed(&project, "run");
    assert_eq!(before.len(), 2);

    for (line, status, text) in [
        (line.as_str(), 2, "cannot write to the run folder"),
        ("train run.toml --set out=run/inner", 2, "cannot write to the run folder"),
        ("sft run.toml --set sft.out=run/inner", 2, "cannot write to the run folder"),
        ("verify run", 0, "2 steps"),
        ("query run SELECT(max(step)*111)FROM[trajectories]", 0, "222"),
    ] {
        run(unprivileged(&project, line)).expect(status, &[text]);
    }
    assert!(shell(&project, "chmod -R u+w run"));
    project.rlvr(&line).expect(0, &[]);
    assert!(committed(&project, "run").starts_with(&before));
    assert_eq!(project.outcome("run"), expected);
}

#[test]
fn a_folder_that_is_moved_during_a_run_stops_it_and_is_resumed_where_it_is() {
    let project = Project::new();
    let options = "--resume --set checkpoint.every=1 --set steps=30 --set sft.steps=60";
    project.train(&format!("{options} --set out=unbroken"));
    project.sft(&format!("{options} --set sft.out=unbroken-sft"));
    for (command, out, moved) in [("train", "run", "moved"), ("sft", "run-sft", "moved-sft")] {
        let (mut child, log) = start_until(&project, &format!("{command} run.toml {options}"), "tokens/s");
        send("STOP", &child);
        fs::rename(project.path(out), project.path(moved)).unwrap();
        send("CONT", &child);
        let log = std::io::read_to_string(log).unwrap();
        assert!(child.wait().unwrap().code() == Some(1) && log.contains("was moved or deleted"), "{log}");
        assert!(!project.path(out).exists());
        project.rlvr(&format!("{command} {moved}/config.toml --resume")).expect(0, &[]);
    }
    assert_eq!(project.outcome("moved"), project.outcome("unbroken"));
    assert_eq!(project.warmed("moved-sft"), project.warmed("unbroken-sft"));
}

#[test]
fn a_trainer_that_has_lost_its_lock_leaves_the_next_ones_steps_alone() {
    for fault in ["rm run/.lock", "mv run moved"] {
        let project = gated();
        let (expected, line) = (unbroken(&project, ""), format!("train run.toml {STATEFUL} --resume"));
        let mut theirs = Vec::new();
        let take_over = || {
            assert!(shell(&project, fault));
            project.rlvr(&line).expect(0, &[]);
            theirs = committed(&project, "run");
        };
        during_step_3(&project, project.command(&line), take_over).expect(1, &["was moved or deleted"]);
        assert!(committed(&project, "run") == theirs);
        assert_eq!(project.outcome("run"), expected);
    }
}

#[test]
fn of_trainers_that_start_at_once_one_writes_at_a_time() {
    let project = Project::new();
    let start = |_| {
        let mut command = project.command(&format!("train run.toml {STATEFUL} --resume"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<Child> = (0..4).map(start).collect();
    let ended: Vec<Ran> = children.into_iter().map(|child| child.wait_with_output().unwrap().into()).collect();
    assert_eq!(ended.iter().filter(|ran| ran.stderr.contains("tokens/s")).count(), 1);
    for ran in ended.into_iter().filter(|ran| ran.status != Some(0)) {
        ran.expect(2, &["another"]);
    }
    assert_eq!(project.outcome("run"), unbroken(&project, ""));
}

fn edit(project: &Project, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(project.path(name)).unwrap();
    change(&mut bytes);
    fs::write(project.path(name), bytes).unwrap();
}

#[test]
fn a_torn_last_line_is_written_again() {
    let project = Project::new();
    let options = "--set sft_filter.keep_truncated=true --set sft.steps=6 --resume";
    let expected = unbroken(&project, options);
    project.sft(&format!("{options} --set sft.out=unbroken-sft"));
    project.train(&format!("{STATEFUL} {options}"));
    project.sft(options);
    // After a power cut, a file may have its new length and NULs for its new bytes.
    for (lost, nuls) in [(1, 0), (20, 0), (20, 20)] {
        assert!(shell(&project, "rm -r run/seals run/checkpoints run-sft/checkpoints/step-000006"));
        for name in ["run/metrics.jsonl", "run/eval.jsonl", "run/sft.jsonl", "run-sft/metrics.jsonl"] {
            edit(&project, name, |bytes| {
                bytes.truncate(bytes.len() - lost);
                bytes.resize(bytes.len() + nuls, 0);
            });
        }
        project.rlvr("verify run").expect(0, &["unfinished"]);
        project.train(&format!("{STATEFUL} {options}"));
        project.sft(options);
        assert_eq!(project.outcome("run"), expected);
        assert_eq!(project.warmed("run-sft"), project.warmed("unbroken-sft"));
    }
}

#[test]
fn whatever_is_damaged_in_the_newest_checkpoint_is_made_again_from_the_one_before() {
    let damages: [fn(&mut Vec<u8>); 2] =
        [|bytes| bytes.truncate(bytes.len() / 2), |bytes| *bytes.last_mut().unwrap() ^= 42];
    for rank in [4, 0] {
        let project = Project::new();
        let options = format!("--set lora.rank={rank} --set checkpoint.keep=2 --resume");
        let expected = unbroken(&project, &options);
        project.train(&format!("{STATEFUL} {options}"));
        let files: Vec<_> = fs::read_dir(project.path("run/checkpoints/latest")).unwrap().map(Result::unwrap).collect();
        // The second turns a last line break into a space, which only the signature shows.
        for (file, damage) in files.iter().flat_map(|file| damages.map(|damage| (file.file_name(), damage))) {
            edit(&project, &format!("run/checkpoints/latest/{}", file.display()), damage);
            let ran = project.train(&format!("{STATEFUL} {options}"));
            let ran = ran.expect(0, &["passing over the checkpoint of step 6", "step 5/6  applied again"]);
            assert!(!ran.stderr.contains("step 4/6"), "{}", ran.stderr);
            assert_eq!(project.outcome("run"), expected);
        }
    }
}

/// As a signal leaves one: off the schedule, and signed by nothing yet.
#[test]
fn a_damaged_checkpoint_is_replaced_before_the_next_step_signs_it() {
    let project = Project::new();
    let options = "--resume --set checkpoint.keep=0 --set steps";
    project.train(&format!("{options}=6 --set out=unbroken"));
    for file in ["adapter_model.safetensors", "optimizer.safetensors", "rlvr_state.json"] {
        project.train(&format!("{options}=5"));
        fs::remove_dir_all(project.path("run/seals")).unwrap();
        let name = format!("run/checkpoints/step-000005/{file}");
        let sound = fs::read(project.path(&name)).unwrap();
        edit(&project, &name, |bytes| *bytes.last_mut().unwrap() ^= 1);
        project.train(&format!("{options}=6")).expect(0, &["passing over", "step 5/6  applied again"]);
        assert!(fs::read(project.path(&name)).unwrap() == sound);
        assert_eq!(project.outcome("run"), project.outcome("unbroken"));
        fs::remove_dir_all(project.path("run")).unwrap();
    }
}

#[test]
fn damage_that_a_resume_cannot_undo_is_named() {
    let project = Project::new();
    project.sft("--set sft.steps=2");
    let options = "--resume --set steps=2 --from run-sft/checkpoints/latest";
    project.train(options);
    for name in ["run/metrics.jsonl", "run-sft/metrics.jsonl"] {
        edit(&project, name, |bytes| bytes.truncate(bytes.len() - 20));
    }
    project.sft("--set sft.steps=2 --resume").expect(0, &["metrics.jsonl has lost step 2"]);
    project.train(options).expect(0, &["metrics.jsonl has lost step 2"]);
    assert_eq!(project.metrics("run").len(), 2);

    edit(&project, "run/start-checkpoint/adapter_model.safetensors", |bytes| bytes.truncate(100));
    project.rlvr(&format!("train run.toml {options}")).expect(2, &["start-checkpoint is damaged; remove it"]);
    fs::remove_dir_all(project.path("run/start-checkpoint")).unwrap();
    project.train(options);
    project.rlvr("verify run").expect(0, &["sealed"]);
}

#[test]
fn init_on_a_full_disk_leaves_nothing_in_its_own_way() {
    let project = Project::new();
    let no_room = ["sh", "-c", "trap '' XFSZ; ulimit -f 0; exec \"$@\"", "sh"];
    run(project.behind(&no_room, "init math")).expect(1, &["cannot write math.toml"]);
    project.rlvr("init math").expect(0, &[]);
}

#[test]
fn every_file_of_a_run_is_as_readable_as_the_umask_allows() {
    let project = Project::new();
    let line = "train run.toml --set steps=1 --set eval.at_start=true";
    run(project.behind(&["sh", "-c", "umask 022; exec \"$@\"", "sh"], line)).expect(0, &[]);
    assert!(shell(&project, "found=$(find run ! -perm -o=r) && test -z \"$found\""));
}
