//! Several Python rewards together: which decides, which abstains, and what a reply earns by breaking one.

use rlvr_envs::{Action, Attempt, Split, audit, play};
use serde_json::json;

use crate::{Folder, assert_refused, outcome};

const REWARDS: &str = r#"
import os, time

def texts(completions):
    return [completion[-1]["content"] for completion in completions]

def tidy(completions, **_):
    return [float(text.endswith(".")) for text in texts(completions)]

def exact(completions, answer, **_):
    return [float(float(text) == float(gold)) for text, gold in zip(texts(completions), answer)]

def signed(**given):
    return [reward - 1 for reward in exact(**given)]

def wrong(**given):
    return [1 - reward for reward in exact(**given)]

def for_kind(wanted):
    def reward(completions, answer, kind, **_):
        return [float(text.strip(".") == answer[0]) if kind[0] == wanted else None for text in texts(completions)]
    return reward

sums, words = for_kind("sum"), for_kind("word")

def finished(completions, answer, kind, **_):
    """Like TRL's `reasoning_accuracy_reward`, it gives 0 before it looks at the task."""
    return [0 if "</think>" not in text else 1 if kind[0] == "sum" else None for text in texts(completions)]

def broken(completions, missing):
    pass

def hangs(**_):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        calls.write("x")
    time.sleep(60)

def hangs_on_silence(completions, **_):
    return hangs() if "" in texts(completions) else tidy(completions)

class Counter:
    def reset(self, **_):
        self.reward, self.added, self.lock = 0.0, [], __import__("threading").Lock()

    def add(self, n: int) -> int:
        """Adds.

        Args:
            n: How much.
        """
        self.added.append(n)
        self.reward = sum(self.added) / 4
        return sum(self.added)

    def _is_done(self):
        return sum(self.added) == 4

def done(environments, completions, **_):
    call = {"type": "function", "function": {"name": "add", "arguments": {"n": 4}}}
    whole = [
        {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "4", "name": "add"},
        {"role": "assistant", "content": "Done."},
    ]
    assert all(isinstance(env, Counter) and it[-1]["role"] == "assistant" for env, it in zip(environments, completions))
    return [env._is_done() * (1 + (it == whole)) + 0 / (sum(env.added) - 13) for env, it in zip(environments, completions)]
"#;

fn folder() -> Folder {
    let rows = [("3 + 4?", "7", "sum"), ("Not hot?", "cold", "word"), ("Sing.", "la", "song")];
    let rows = rows.map(|(question, answer, kind)| json!({"question": question, "answer": answer, "kind": kind}));
    Folder::with(&[("r.py", REWARDS.as_bytes()), ("t.json", json!(rows).to_string().as_bytes())])
}

/// Each of `rewards` is a function's name, with any keys after it.
fn table(keys: &str, rewards: &[&str]) -> String {
    let entry = |reward: &&str| {
        let (function, keys) = reward.split_at(reward.find(',').unwrap_or(reward.len()));
        format!("{{ kind = 'python', function = 'r.py:{function}'{keys} }}")
    };
    let rewards = Vec::from_iter(rewards.iter().map(entry)).join(", ");
    format!("kind = 'math'\ntasks = 't.json'\n{keys}\nreward = [{rewards}]")
}

/// Each reply's reward, with `!` if it passed, and `-` if it is ungradable.
#[track_caller]
fn score(table: &str, task: usize, replies: &[&str]) -> String {
    let env = folder().load(table).unwrap().environment;
    let scores =
        env.score(&env.tasks(Split::Train).at(task), &Vec::from_iter(replies.iter().copied().map(Attempt::text)));
    let show = |(reward, passed)| format!("{reward}{}", if passed { "!" } else { "" });
    Vec::from_iter(scores.iter().map(|score| outcome(&score.verdict).map_or("-".to_owned(), show))).join(" ")
}

#[test]
fn the_config_says_which_reward_decides() {
    for rewards in [["tidy", "exact"], ["exact", "tidy"]] {
        assert_refused(folder().load(&table("", &rewards)), &["passed_by = \"exact\"", "passed_by = \"tidy\""]);
        assert_eq!(score(&table("passed_by = ['exact']", &rewards), 0, &["7", "8."]), "1! 1");
    }
    assert_refused(folder().load(&table("passed_by = ['exat']", &["exact"])), &["names no reward", "exact"]);
    assert_refused(folder().load(&table("passed_by = []", &["exact"])), &["must name a reward"]);
}

#[test]
fn none_leaves_a_task_to_the_other_rewards() {
    let both = table("passed_by = ['sums', 'words']", &["sums", "words, weight = 2"]);
    assert_eq!(score(&both, 0, &["7", "8"]), "1! 0");
    assert_eq!(score(&both, 1, &["cold", "8"]), "2! 0");
    assert_eq!(score(&both, 2, &["la", "8"]), "- -");
    let shaped = table("passed_by = ['sums']", &["tidy", "sums"]);
    assert_eq!(score(&shaped, 1, &["cold.", "8"]), "1 0");
    let report = audit(&folder().load(&shaped).unwrap(), None);
    assert!(report.has_faults() && report.to_string().contains("passed_by"), "{report}");
    let early = table("passed_by = ['words']", &["finished", "words"]);
    assert_eq!(score(&early, 1, &["cold", "</think>", "8"]), "1! 0 0");
}

#[test]
fn a_reply_that_breaks_a_reward_is_never_better_than_a_wrong_one() {
    let rubric = |keys: &str| {
        let criterion =
            format!("{{ kind = 'verifier', verifier = {{ kind = 'python', function = 'r.py:exact' }}{keys} }}");
        format!(
            "kind = 'math'\ntasks = 't.json'\nreward = [{{ kind = 'rubric', criteria = [{criterion}, {{ kind = 'finished' }}] }}]"
        )
    };
    for (table, replies, expected) in [
        (table("", &["exact"]), &["7", "x", "8"][..], "1! 0 0"),
        (table("", &["exact"]), &["x", "y"], "0 0"),
        (table("passed_by = ['exact']", &["exact", "tidy"]), &["8", "x.", "7."], "0 0 2!"),
        (table("", &["signed, threshold = 0"]), &["7", "x"], "0! -1"),
        (table("", &["signed, threshold = 0"]), &["x", "y"], "-1 -1"),
        (table("passed_by = ['tidy']", &["tidy", "wrong, weight = -3"]), &["7.", "x."], "1! -2"),
        (table("passed_by = ['tidy']", &["tidy", "exact, weight = 0"]), &["8", "x."], "0 1!"),
        (rubric(""), &["7", "x", "8"], "1! 0 0.5"),
        (rubric(", negate = true"), &["7", "x", "8"], "0.5 0 1!"),
        (table("", &["broken"]), &["7", "x"], "- -"),
    ] {
        assert_eq!(score(&table, 0, replies), expected, "{table}");
    }
    // It is the gold that it cannot read.
    assert_eq!(score(&table("", &["exact"]), 1, &["7", "x"]), "- -");
}

#[test]
fn the_check_does_not_wait_for_a_hang_again_and_again() {
    for (reward, is_fatal, calls) in [("hangs", true, "x"), ("hangs_on_silence", false, "xx")] {
        let folder = folder();
        let report = audit(&folder.load(&table("", &[&format!("{reward}, timeout = 0.3")])).unwrap(), None);
        assert!(report.has_faults() && report.to_string().contains("timed out after 0.3 s"), "{report}");
        assert_eq!(report.stops_training(), is_fatal);
        assert_eq!(std::fs::read_to_string(folder.path().join("calls")).unwrap(), calls);
    }
}

#[test]
fn a_class_earns_the_reward_that_it_keeps_and_a_function_reads_it() {
    let world = "kind = 'external'\ntasks = 't.json'\nexternal = { class = 'r.py:Counter' }";
    let read = format!("{world}\nreward = [{{ kind = 'python', function = 'r.py:done' }}]");
    for (table, turns, added, expected) in [
        (world, 2, 4, (1.0, true)),
        (world, 2, 1, (0.25, false)),
        (&read, 2, 4, (2.0, true)),
        (&read, 1, 4, (1.0, true)),
        (&read, 2, 1, (0.0, false)),
        (&read, 2, 13, (0.0, false)),
    ] {
        let env = folder().load(table).unwrap().environment;
        let task = env.tasks(Split::Train).at(0);
        let call = Action::of("<think>Hm.</think>", &[json!({"name": "add", "arguments": {"n": added}})]);
        let mut script = [call, Action::say("Done.")].into_iter();
        let played = play(&*env, &task, 0, turns, |_| Ok(script.next())).unwrap();
        let verdict = env.score(&task, &[played.attempt]).remove(0).verdict;
        assert_eq!((outcome(&verdict), verdict.is_forfeit()), (Some(expected), added == 13), "{verdict:?}");
    }
}
