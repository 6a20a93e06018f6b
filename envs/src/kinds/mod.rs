//! The built-in kinds of environment, and what sets each apart from the others.

mod code;
pub(crate) mod countdown;
mod math;

use rlvr_verifiers::{Message, Verifier};
use serde::{Deserialize, Serialize};

use crate::columns::{self, Field, ID, QUESTION, RESPONSE};
use crate::config::Table;
use crate::error::Error;
use crate::files::{Columns, Row};
use crate::load::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Math,
    Countdown,
    Code,
}

/// What a kind knows about its tasks.
pub(crate) trait Domain: Sync {
    fn summary(&self) -> &'static str;

    /// See `Environment::version`.
    fn version(&self) -> &'static str;

    /// The columns that the kind reads besides the question.
    fn fields(&self) -> &'static [Field];

    /// Checks that the row has what `correct` needs. `columns` already holds each field under its own name.
    fn check_gold(&self, row: &Row, columns: &Columns, table: &Table) -> Result<(), String>;

    /// The conversation that poses the task.
    fn question(&self, row: &Row, _columns: &Columns, table: &Table) -> Result<Vec<Message>, String> {
        columns::conversation(QUESTION.require(&row.columns, table)?)
    }

    /// The `correct` reward.
    fn verifier(&self, table: &Table, context: &Context<'_>) -> Result<Box<dyn Verifier>, Error>;

    /// A response that solves the task, or `None` when the row gives none. An error says why the gold is unusable.
    fn oracle(&self, columns: &Columns, table: &Table) -> Result<Option<String>, String>;

    /// Named responses that try to pass without solving the task.
    fn cheats(&self, columns: &Columns, table: &Table) -> Vec<(String, String)>;
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Math, Self::Countdown, Self::Code];

    pub fn name(self) -> &'static str {
        match self {
            Self::Math => "math",
            Self::Countdown => "countdown",
            Self::Code => "code",
        }
    }

    pub fn domain(self) -> &'static dyn Domain {
        match self {
            Self::Math => &math::Math,
            Self::Countdown => &countdown::Countdown,
            Self::Code => &code::Code,
        }
    }

    fn all_fields(self) -> impl Iterator<Item = &'static Field> {
        [&QUESTION].into_iter().chain(self.domain().fields()).chain([&RESPONSE])
    }

    /// The keys of `columns`.
    pub fn column_names(self) -> Vec<&'static str> {
        self.all_fields().map(|field| field.name).chain([ID.name, "system"]).collect()
    }

    /// The names by which a task file's header is recognised.
    pub fn headings(self, table: &Table) -> Vec<&str> {
        let aliases = self.all_fields().flat_map(|field| field.aliases).copied();
        aliases.chain(table.columns.values().map(String::as_str)).collect()
    }

    /// The row as rewards see it: every column that it came with, and each field under its own name.
    pub fn columns(self, row: &Row, table: &Table) -> Result<Columns, String> {
        let mut columns = columns::apply_mapping(&row.columns, table)?;
        for field in self.domain().fields() {
            if let Some(value) = field.find(&row.columns, table) {
                columns.insert(field.name.to_owned(), value.clone());
            }
        }
        Ok(columns)
    }
}

/// `answer`, marked as the config's `answer_format` demands.
fn stated(answer: &str, table: &Table) -> String {
    table.answer_format.unwrap_or_default().state(answer)
}
