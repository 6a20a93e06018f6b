//! What a task's tests make of its own solution, which tells a fault of the task from one of an episode.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use super::grade::Tested;
use super::{Terminal, TerminalTask, Workspace};

#[derive(Debug, Default)]
pub(super) struct Known {
    never_decides: ByTask<bool>,
}

#[derive(Debug, Default)]
struct ByTask<T>(Mutex<HashMap<u64, T>>);

impl<T: Clone> ByTask<T> {
    /// An error is the machine's, and is not kept.
    fn get(&self, task: &TerminalTask, find: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        let found = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let hasher = found().hasher().clone();
        let key = hasher.hash_one(task);
        let known = found().get(&key).cloned();
        let value = known.map_or_else(find, Ok)?;
        Ok(found().entry(key).or_insert(value).clone())
    }
}

impl Terminal {
    /// Whether the tests come to no verdict, with the task's solution or without it.
    pub(super) fn never_decides(&self, task: &Arc<TerminalTask>) -> Result<bool, String> {
        self.known.never_decides.get(task, || {
            let is_undecided = |workspace: Workspace| workspace.test().map(|it| matches!(it, Tested::Undecided(_)));
            // Without a solution nothing shows that it is not the unsolved task on which they hang or stop.
            let Some(solved) = self.solved(task)? else { return Ok(false) };
            Ok(is_undecided(solved)? && is_undecided(self.open(task.clone())?)?)
        })
    }

    fn solved(&self, task: &Arc<TerminalTask>) -> Result<Option<Workspace>, String> {
        let Ok(Some(command)) = task.oracle() else { return Ok(None) };
        let mut workspace = self.open(task.clone())?;
        workspace.shell(&command)?;
        Ok(Some(workspace))
    }
}
