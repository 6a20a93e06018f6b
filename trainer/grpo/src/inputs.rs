//! Whether a run's inputs are the ones that it signed.

use rlvr_ledger::Digest;

use crate::Config;

/// The inputs, besides the tasks, for which a kind has a default of its own.
const WORLDS: [&str; 3] = ["support.domain", "workflow.map", "search.corpus"];

/// The config that a run has stored, and the one with which it is now resumed or audited.
pub(crate) struct Inputs<'a> {
    pub stored: &'a Config,
    pub now: &'a Config,
}

impl Inputs<'_> {
    pub fn is_same(&self, name: &str, found: &Digest, signed: Option<&Digest>) -> bool {
        // An upgrade may change what is built in, and the environment's version then says so.
        let source = built_in(self.stored, name);
        let is_built_in = source.is_some() && source == built_in(self.now, name);
        // The first release signed no digest of what a Python file imports.
        signed.map_or(name.ends_with(".imports"), |signed| signed == found || is_built_in)
    }
}

/// The generator behind the input `name`, or an empty name for a kind's own world.
fn built_in(config: &Config, name: &str) -> Option<String> {
    let (index, key) = name.strip_prefix("env.")?.split_once('.')?;
    let mut env = config.env.get(index.parse::<usize>().ok()?)?.clone();
    let mut is_file = false;
    env.for_each_path(|path_key, _| is_file |= path_key == key);
    match serde_json::json!(env)[key].as_str() {
        _ if is_file => None,
        Some(source) if key.ends_with("tasks") && !source.contains("://") => Some(source.to_owned()),
        _ => WORLDS.contains(&key).then(String::new),
    }
}
