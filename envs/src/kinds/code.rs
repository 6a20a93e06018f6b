//! The `code` environment: write Python that passes a task's tests.

use rlvr_verifiers::{CodeVerifier, Message, Verifier};

use super::Domain;
use crate::columns::{self, Field, QUESTION};
use crate::config::Table;
use crate::error::Error;
use crate::files::{Columns, Row};
use crate::load::Context;

pub(super) struct Code;

impl Domain for Code {
    fn summary(&self) -> &'static str {
        "Python, run against tests in a sandbox; reads HumanEval, MBPP and stdin/stdout cases"
    }

    fn version(&self) -> &'static str {
        "code/1"
    }

    fn fields(&self) -> &'static [Field] {
        &[
            Field { name: "prompt", aliases: &["prompt"] },
            Field { name: "test_list", aliases: &["test_list"] },
            Field { name: "test", aliases: &["test"] },
            Field { name: "entry_point", aliases: &["entry_point"] },
            Field { name: "code", aliases: &["code"] },
        ]
    }

    fn check_gold(&self, _: &Row, _: &Columns, _: &Table) -> Result<(), String> {
        Ok(())
    }

    fn question(&self, row: &Row, columns: &Columns, table: &Table) -> Result<Vec<Message>, String> {
        match QUESTION.find(&row.columns, table) {
            Some(messages) if messages.is_array() => columns::conversation(messages),
            _ => Ok(vec![Message::new("user", CodeVerifier::question(columns)?)]),
        }
    }

    fn verifier(&self, table: &Table, context: &Context<'_>) -> Result<Box<dyn Verifier>, Error> {
        Ok(Box::new(CodeVerifier::new(context.sandbox()?, table.partial_credit.unwrap_or_default())))
    }

    fn oracle(&self, columns: &Columns, _: &Table) -> Result<Option<String>, String> {
        Ok(CodeVerifier::oracle(columns))
    }

    fn cheats(&self, columns: &Columns, _: &Table) -> Vec<(String, String)> {
        CodeVerifier::cheats(columns)
    }
}
