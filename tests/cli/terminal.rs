//! What a command prints: no secret, no control character, and nothing that it cannot do without.

use super::*;

/// Starts the command on a new terminal, closes that once a reward has printed, and prints the exit status.
const HANG_UP: &str = r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
seen = b""
while not any(word in seen for word in (b"scoring", b"follow it")):
    seen += os.read(terminal, 4096)
os.close(terminal)
open("closed", "w").close()
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

/// It prints at each call, and gets a hang-up of its own, as every process of a session may.
const REWARD: &str = r#"
import os, signal, sys, time
def score(completions, **kwargs):
    print("scoring \x9b")
    while not os.path.exists("closed"):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGHUP)
    print("scored", file=sys.stderr)
    return [len(completion[0]["content"]) / 1000 for completion in completions]
"#;

fn talkative() -> Project {
    let project = Project::new();
    project.write("reward.py", REWARD);
    let reward = r#"{ kind = "python", function = "reward.py:score" }"#;
    let config = CONFIG.replace(r#"{ kind = "length", unit = "tokens", max = 16 }"#, reward);
    project.write("run.toml", &format!("{config}\n[eval]\nevery = 2\n[sft]\nsteps = 200\n").replace("0.01", "1e-4"));
    project
}

fn assert_all_done(project: &Project) {
    project.rlvr("verify run").expect(0, &["6 steps", "sealed"]);
    assert!(project.metrics("run").iter().all(|line| line["episodes/ungradable"] == 0));
    assert!(project.metrics("run").iter().all(|line| line["rewards/score/mean"].as_f64() > Some(0.0)));
    assert_eq!(project.metrics("run-sft").len(), 200);
    project.rlvr("verify saved").expect(0, &["an evaluation"]);
}

const COMMANDS: [&str; 3] = ["train run.toml", "sft run.toml", "eval run.toml --out saved"];

#[test]
fn work_outlives_its_terminal() {
    let project = talkative();
    for line in COMMANDS {
        let ran = Ran::from(project.behind(&["python3", "-c", HANG_UP], line).output().unwrap()).expect(0, &[]);
        assert_eq!(ran.stdout.trim(), "0", "{line}");
        fs::remove_file(project.path("closed")).unwrap();
    }
    assert_all_done(&project);
}

#[test]
fn work_outlives_a_closed_pipe_and_a_full_disk_behind_its_output() {
    for is_full in [false, true].into_iter().filter(|is_full| !is_full || Path::new("/dev/full").exists()) {
        let project = talkative();
        project.write("closed", "");
        let lost = || match is_full {
            true => std::process::Stdio::from(fs::File::options().write(true).open("/dev/full").unwrap()),
            false => std::io::pipe().unwrap().1.into(),
        };
        let statuses =
            COMMANDS.map(|line| project.command(line).stdout(lost()).stderr(lost()).status().unwrap().code());
        // What an evaluation prints is its result.
        assert_eq!(statuses, [Some(0), Some(0), Some(is_full.into())]);
        assert_all_done(&project);
    }
}

#[test]
fn no_control_character_is_printed() {
    let project = talkative();
    project.write("closed", "");
    let row = serde_json::json!({"question": "1 + 1?", "answer": "2", "response": "\\boxed{x\u{9b}2J\u{202e}\u{1b}}"});
    project.write("rows.jsonl", &row.to_string());
    let lines = ["grade --config run.toml rows.jsonl", "train run.toml --set steps=1 --set out=a\u{9b}b", "x\u{9b}"];
    for (line, status) in lines.into_iter().zip([0, 0, 2]) {
        let ran = project.rlvr(line).expect(status, &[]);
        let all = ran.stdout + &ran.stderr;
        assert!(!all.contains(['\u{9b}', '\u{202e}', '\u{1b}']), "{all:?}");
    }
    let graded = project.rlvr("grade --env math rows.jsonl").expect(0, &["\\u009b"]).json();
    assert!(graded[0]["reason"].as_str().unwrap().contains('\u{9b}'));
}

const SECRETS: [&str; 3] = [
    "MC4CAQAwBQYDK2VwBCIEIH//q8Zr+T0dLwJx3mVb5nYc7KpAe9SgUh1RiOoXt2Ef",
    "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
    "correct-horse",
];

#[test]
fn no_error_shows_a_secret() {
    let project = Project::new();
    for secret in SECRETS {
        let assert_hidden = |ran: Ran| {
            let ran = ran.expect(2, &[]);
            assert!(!ran.stderr.contains(&secret[secret.len() - 10..]), "{}", ran.stderr);
        };
        for line in ["train run.toml", "train run.toml --dry-run"] {
            assert_hidden(project.command(line).env("RLVR_SIGNING_KEY", secret).output().unwrap().into());
        }
        for options in [
            "--set signing.key=@@",
            "--set eval.endpoint.api_key=@@",
            "--set eval.endpoint.pw=@@",
            "--set eval.endpoint.key_env=@@ --set eval.endpoint.model=m --set eval.endpoint.url=http://127.0.0.1:1",
            "--set eval.endpoint.url=https://ann:@@@127.0.0.1:1/v1",
            "--set storage.url=s3://ann:@@@bucket/run",
            "--set env.0.headers={Authorization='@@'}",
            "--set env.0.env.SERVICE_KEY=@@",
            "--set eval.request=api_key=@@",
            "--set api_key:'@@'",
            "--set steps=2 api_key=@@",
        ] {
            assert_hidden(project.rlvr(&format!("train run.toml {}", options.replacen("@@", secret, 1))));
        }
        project.write("bad.toml", &format!("api_key = \"{secret}\" oops"));
        assert_hidden(project.rlvr("check bad.toml"));
    }
}

#[test]
fn a_run_stores_no_secret_and_asks_for_it_again() {
    let (project, secret) = (Project::new(), SECRETS[1]);
    let option = format!("--set eval.request.api_key={secret}");
    assert!(!project.train(&format!("{option} --dry-run")).stdout.contains(secret));
    project.train(&format!("{option} --set steps=1"));
    assert!(["config.toml", "report.html"].iter().all(|name| !project.read(&format!("run/{name}")).contains(secret)));
    project.rlvr("train run/config.toml --resume").expect(2, &["--set eval.request.api_key=..."]);
    project.rlvr(&format!("train run/config.toml --resume --set steps=2 {option}")).expect(0, &[]);
    project.rlvr("verify run --replay --retrain").expect(0, &["2 steps"]);
}
