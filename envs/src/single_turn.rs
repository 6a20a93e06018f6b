//! The environment in which the policy answers once.

use rlvr_verifiers::{Attempt, Subject};

use crate::config::{RewardKind, Table};
use crate::environment::{Environment, Episode, Score, Split, Task, Transition};
use crate::files::Place;
use crate::rewards::Rewards;

/// The tasks of one split, and where each came from.
#[derive(Default)]
pub(crate) struct Taskset {
    pub tasks: Vec<Task>,
    pub places: Vec<Place>,
}

pub(crate) struct SingleTurn {
    pub table: Table,
    pub train: Taskset,
    pub eval: Taskset,
    pub rewards: Rewards,
}

impl SingleTurn {
    /// The kind's oracles and cheats are written for `correct`; a Python check may want any other form of answer.
    pub fn knows_answers(&self) -> bool {
        self.rewards.check() == Some(RewardKind::Correct)
    }
}

impl Environment for SingleTurn {
    fn version(&self) -> &str {
        self.table.kind.domain().version()
    }

    fn tasks(&self, split: Split) -> &[Task] {
        match split {
            Split::Train => &self.train.tasks,
            Split::Eval => &self.eval.tasks,
        }
    }

    fn reset(&self, _: &Task, _: u64) -> Result<Box<dyn Episode>, String> {
        Ok(Box::new(OneAnswer))
    }

    fn score(&self, task: &Task, attempts: &[Attempt]) -> Vec<Score> {
        self.rewards.score(Subject { prompt: &task.prompt, columns: &task.columns }, attempts)
    }

    fn oracle(&self, task: &Task) -> Option<String> {
        self.knows_answers().then(|| self.table.kind.domain().oracle(&task.columns, &self.table).ok()?)?
    }
}

struct OneAnswer;

impl Episode for OneAnswer {
    fn step(&mut self, _: &str) -> Result<Transition, String> {
        Ok(Transition { terminated: true, ..Transition::default() })
    }
}
