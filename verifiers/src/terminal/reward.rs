//! Reads the reward file that a test script wrote, by Harbor's rules.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value};

/// `None` where there is no file, and `Some(None)` where the one that counts holds no number.
pub(super) fn reward_in(folder: &Path) -> Option<Option<f64>> {
    let mut paths = ["reward.json", "reward.txt"].into_iter().map(|name| folder.join(name));
    let path = paths.find(|path| path.symlink_metadata().is_ok())?;
    let read = || {
        // Not through a link, and not from a pipe.
        let is_small_file =
            path.canonicalize().ok()? == path && path.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
        let text = fs::read_to_string(is_small_file.then_some(&path)?).ok()?;
        if path.ends_with("reward.txt") { text.trim().parse().ok() } else { in_json(&text) }
    };
    Some(read().filter(|reward: &f64| reward.is_finite()))
}

/// The value of `reward`, or else the lowest, so that a pass needs them all.
fn in_json(text: &str) -> Option<f64> {
    let rewards: Map<String, Value> = serde_json::from_str(text).ok()?;
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    match rewards.get("reward") {
        Some(reward) => number(reward),
        None => rewards.values().map(number).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min),
    }
}
