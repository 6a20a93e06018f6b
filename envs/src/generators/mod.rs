//! Built-in tasksets that need no download, and how each is split into train and eval.

mod arithmetic;
mod countdown;
mod equations;
mod functions;
mod random;
mod word_problems;

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use self::random::Random;
use crate::environment::Split;
use crate::files::{Columns, Place, Row, sha256};
use crate::kinds::Kind;

pub(crate) const MAX_COUNT: usize = 1_000_000;

/// After this many draws in a row with nothing new, a level is taken to have no more tasks.
const PATIENCE: usize = 30_000;

pub(crate) struct Generator {
    pub name: &'static str,
    pub kind: Kind,
    pub levels: u32,
    pub summary: &'static str,
    draw: fn(&mut Random, u32) -> Draw,
}

pub(crate) static GENERATORS: [Generator; 5] = [
    Generator {
        name: "arithmetic",
        kind: Kind::Math,
        levels: 4,
        summary: "\"What is 61 * 5?\"",
        draw: arithmetic::draw,
    },
    Generator {
        name: "word_problems",
        kind: Kind::Math,
        levels: 3,
        summary: "short stories of one to four steps",
        draw: word_problems::draw,
    },
    Generator {
        name: "equations",
        kind: Kind::Math,
        levels: 4,
        summary: "linear equations in one unknown",
        draw: equations::draw,
    },
    Generator {
        name: "countdown",
        kind: Kind::Countdown,
        levels: 4,
        summary: "solvable puzzles of two to five numbers",
        draw: countdown::draw,
    },
    Generator {
        name: "functions",
        kind: Kind::Code,
        levels: 3,
        summary: "small Python functions with hidden tests",
        draw: functions::draw,
    },
];

/// One generated task.
struct Draw {
    /// The problem without its wording, so that `3 + 4` and `4 + 3` are one task and cannot land in both splits.
    key: String,
    columns: Columns,
}

impl Draw {
    fn new<const N: usize>(key: String, columns: [(&str, Value); N]) -> Self {
        Self { key, columns: columns.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
    }

    fn math(key: String, question: String, answer: impl ToString) -> Self {
        Self::new(key, [("question", question.into()), ("answer", answer.to_string().into())])
    }

    /// A function of the problem alone, so no choice of levels and counts can put one task in both splits.
    fn split(&self) -> Split {
        if Random::keyed(&self.key).below(5) == 0 { Split::Eval } else { Split::Train }
    }
}

impl Generator {
    /// Up to `count` distinct rows and their digest. A larger count only appends rows.
    pub fn rows(&self, split: Split, level: u32, count: usize) -> (Vec<Row>, String) {
        let stream = if split == Split::Train { "train" } else { "eval" };
        let name: Arc<str> = format!("{} level {level} {stream}", self.name).into();
        let mut random = Random::keyed(&name);
        let (mut rows, mut seen, mut misses) = (Vec::new(), HashSet::new(), 0);
        while rows.len() < count && misses < PATIENCE {
            let draw = (self.draw)(&mut random, level);
            if draw.split() == split && seen.insert(draw.key) {
                rows.push(Row::new(Place::row(&name, rows.len() + 1), draw.columns));
                misses = 0;
            } else {
                misses += 1;
            }
        }
        // The rows themselves, so that a resumed run also notices a build whose generator has changed.
        let lines: String = rows.iter().map(|row| format!("{}\n", Value::from(row.columns.clone()))).collect();
        (rows, sha256(lines.as_bytes()))
    }
}
