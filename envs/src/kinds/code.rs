//! The `code` environment: write Python that passes a task's tests.

use rlvr_verifiers::{CodeVerifier, Message, Verifier};
use serde_json::Value;

use super::Domain;
use crate::columns::{self, Field, QUESTION};
use crate::config::{RewardKind, Table};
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
            Field { name: "starter_code", aliases: &["starter_code"] },
            Field { name: "test_list", aliases: &["test_list"] },
            Field { name: "test_imports", aliases: &["test_imports"] },
            Field { name: "test_setup_code", aliases: &["test_setup_code"] },
            Field { name: "test", aliases: &["test"] },
            Field { name: "entry_point", aliases: &["entry_point"] },
            Field { name: "inputs", aliases: &["inputs"] },
            Field { name: "outputs", aliases: &["outputs"] },
            Field { name: "input_output", aliases: &["input_output", "reward_model.ground_truth"] },
            Field { name: "tests", aliases: &["tests"] },
            Field { name: "canonical_solution", aliases: &["canonical_solution"] },
            Field { name: "code", aliases: &["code"] },
            Field { name: "solution", aliases: &["solution"] },
        ]
    }

    fn check_gold(&self, row: &Row, columns: &Columns, table: &Table) -> Result<(), String> {
        // The verifier reads a row's tests in order to word its question, so any statement will do.
        match QUESTION.find(&row.columns, table) {
            Some(Value::Array(_)) => worded("-", columns).map(drop),
            _ => Ok(()),
        }
    }

    fn question(&self, row: &Row, columns: &Columns, table: &Table) -> Result<Vec<Message>, String> {
        let has_tests = table.has_reward(RewardKind::Correct);
        let text = match QUESTION.find(&row.columns, table) {
            Some(Value::String(statement)) if has_tests => worded(statement, columns)?,
            None if has_tests && !table.columns.contains_key(QUESTION.name) => CodeVerifier::question(columns)?,
            _ => return columns::conversation(QUESTION.require(&row.columns, table)?),
        };
        Ok(vec![Message::new("user", text)])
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

/// The verifier's wording of the task whose statement is `statement`.
fn worded(statement: &str, columns: &Columns) -> Result<String, String> {
    let mut columns = columns.clone();
    columns.insert("prompt".to_owned(), statement.into());
    CodeVerifier::question(&columns)
}
