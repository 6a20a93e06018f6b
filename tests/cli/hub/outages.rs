//! A Hub that breaks off, is gone, or refuses the token.

use std::sync::{Arc, Mutex};

use rlvr_ledger::Digest;

use super::*;

const MODEL: &str = "--set model.name=lab/tiny --dry-run";
const WEIGHTS: &str = "model.safetensors";

/// Serves ranges of the weights under their SHA-256, and logs where each starts. `change` is told which it is.
fn serve_ranges(change: fn(&mut Exchange, usize)) -> (String, Arc<Mutex<Vec<usize>>>) {
    let starts = Arc::new(Mutex::new(Vec::new()));
    let log = starts.clone();
    let hub = serve_with(move |reply| {
        if reply.is("HEAD", WEIGHTS) && reply.status == 200 {
            reply.headers.push(("X-Linked-ETag", Digest::of(&reply.body).to_string()));
        } else if reply.is("GET", WEIGHTS) {
            let mut log = log.lock().unwrap();
            log.push(reply.heed_range());
            change(reply, log.len());
        }
    });
    (hub, starts)
}

#[test]
fn a_download_goes_on_from_where_it_was() {
    let weights = fs::read(repository().join("tests/fixtures/tiny").join(WEIGHTS)).unwrap();
    let (model, half) = ("--set model.name=lab/tiny", weights.len() / 2);
    let blob = format!("hf/hub/models--lab--tiny/blobs/{}", Digest::of(&weights));

    // It may break off any number of times, as long as it gets further.
    let (project, (hub, starts)) = (Project::new(), serve_ranges(|reply, nth| _ = (nth <= 5).then(|| reply.cut())));
    train(&project, &hub, model).expect(0, &[]);
    let starts = starts.lock().unwrap().clone();
    assert!(starts.len() == 6 && starts[1] == half && starts.is_sorted_by(|a, b| a < b), "{starts:?}");
    assert!(fs::read(project.path(&blob)).unwrap() == weights);

    // What an earlier command left counts too, unless the digest shows it to be spoilt.
    for (is_spoilt, expected) in [(false, vec![half]), (true, vec![half, 0])] {
        let (first, _) = serve_ranges(|reply, nth| if nth == 1 { reply.cut() } else { reply.status = 403 });
        let (project, (hub, starts)) = (Project::new(), serve_ranges(|_, _| ()));
        train(&project, &first, model).expect(2, &[WEIGHTS]);
        if is_spoilt {
            fs::write(project.path(&format!("{blob}.incomplete")), vec![0; half]).unwrap();
        }
        train(&project, &hub, model).expect(0, &[]);
        assert_eq!(*starts.lock().unwrap(), expected);
        assert!(fs::read(project.path(&blob)).unwrap() == weights);
    }
}

#[test]
fn files_that_another_tool_cached_one_by_one_load_without_the_hub() {
    let (project, (listener, gone)) = (Project::new(), listen());
    drop(listener);
    let repo = "hf/hub/datasets--lab--sums";
    for folder in ["refs".to_owned(), format!("snapshots/{COMMIT}/data")] {
        fs::create_dir_all(project.path(&format!("{repo}/{folder}"))).unwrap();
    }
    project.write(&format!("{repo}/refs/main"), COMMIT);
    for (at, name) in (0..).zip(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00002"]) {
        project.write(&format!("{repo}/snapshots/{COMMIT}/data/{name}.jsonl"), &sums(3 * at..3 * at + 3));
    }
    for offline in ["0", "1"] {
        let load = |path: &str| {
            let options = format!("--dry-run --set env.0.tasks=hf://datasets/lab/sums/data/{path}.jsonl");
            Ran::from(command(&project, &gone, &options, "60").env("HF_HUB_OFFLINE", offline).output().unwrap())
        };
        load("test-00000-of-00002").expect(0, &["3 training"]);
        load("train-*").expect(0, &["6 training"]);
        load("test-*").expect(2, &["test-00001-of-00002.jsonl is not in the cache"]);
    }
}

#[test]
fn a_refusal_is_called_what_it_is() {
    let project = Project::new();
    let (invalid, unknown) = ("Invalid credentials in Authorization header", "Invalid username or password.");
    for (token, status, code, message, said) in [
        ("hf_secret", 401, "", invalid, "the token in HF_TOKEN is refused"),
        ("hf_secret", 401, "RepoNotFound", invalid, "the token in HF_TOKEN is refused"),
        ("hf_secret", 401, "", "User Access Token \"laptop\" is expired", "the token in HF_TOKEN has expired"),
        ("hf_secret", 403, "", "Please enable access to public gated repositories", "the token in HF_TOKEN may read"),
        ("hf_secret", 403, "GatedRepo", "You are not in the authorized list.", "it is gated"),
        ("", 401, "GatedRepo", "Please log in.", "it is gated"),
        ("", 401, "", unknown, "is not found"),
        ("hf_secret", 404, "RepoNotFound", "Repository not found", "is not found"),
        ("", 404, "RevisionNotFound", "Invalid rev id: main", "the revision is not found"),
    ] {
        let hub = serve_with(move |reply| {
            (reply.status, reply.headers) = (status, vec![("X-Error-Message", message.to_owned())]);
            reply.headers.extend((!code.is_empty()).then(|| ("X-Error-Code", code.to_owned())));
        });
        for options in [MODEL, "--dry-run --set env.0.tasks=hf://datasets/lab/sums/x.jsonl"] {
            let ran = Ran::from(command(&project, &hub, options, "60").env("HF_TOKEN", token).output().unwrap());
            let told = ran.expect(2, &[said]).stderr;
            assert!(told.contains("not found") == said.contains("not found") && !told.contains("hf_secret"), "{told}");
        }
    }
}
