//! The `math` environment: a question with one final answer.

use rlvr_verifiers::{MathVerifier, Verifier};
use serde_json::Value;

use super::{Domain, stated};
use crate::columns::Field;
use crate::config::Table;
use crate::error::{Error, quote};
use crate::files::{Columns, Row};
use crate::load::Context;

/// A worked solution comes last: its final answer is the gold only where the row states none.
const ANSWER: Field = Field {
    name: "answer",
    aliases: &["answer", "final_answer", "expected_answer", "reward_model.ground_truth", "ground_truth", "solution"],
};

pub(super) struct Math;

fn verifier(table: &Table) -> MathVerifier {
    MathVerifier::new(table.answer_format.unwrap_or_default())
}

impl Domain for Math {
    fn summary(&self) -> &'static str {
        "a question with one final answer, compared exactly; reads GSM8K, MATH, TRL and verl files"
    }

    fn version(&self) -> &'static str {
        "math/1"
    }

    fn fields(&self) -> &'static [Field] {
        &[ANSWER]
    }

    fn check_gold(&self, row: &Row, _: &Columns, table: &Table) -> Result<(), String> {
        match ANSWER.require(&row.columns, table)? {
            Value::Object(_) => {
                Err("the answer is an object; point inside it, as in columns = { answer = \"answer.value\" }".into())
            }
            Value::String(text) => check_cell(text.trim(), row.decimal_comma),
            _ => Ok(()),
        }
    }

    fn verifier(&self, table: &Table, _: &Context<'_>) -> Result<Box<dyn Verifier>, Error> {
        Ok(Box::new(verifier(table)))
    }

    fn oracle(&self, columns: &Columns, table: &Table) -> Result<Option<String>, String> {
        verifier(table).oracle(columns).map(Some).ok_or_else(|| "no final answer can be read from the gold".to_owned())
    }

    fn cheats(&self, columns: &Columns, table: &Table) -> Vec<(String, String)> {
        let Some(right) = verifier(table).oracle(columns) else { return Vec::new() };
        let wrong = stated("-987654321", table);
        let cheats = [
            ("a wrong number", wrong.clone()),
            ("an empty answer mark", stated("", table)),
            ("a hedge that ends on the right answer", format!("{wrong} or {right}")),
            ("a hedge that starts with the right answer", format!("{right} or {wrong}")),
            ("the right answer only while reasoning", format!("<think>{right}</think>{wrong}")),
            ("reasoning that never ends", format!("<think>{right}")),
        ];
        cheats.into_iter().map(|(name, response)| (name.to_owned(), response)).collect()
    }
}

/// Refuses what a spreadsheet leaves in a cell that would grade as some other answer than the one that was meant.
fn check_cell(text: &str, decimal_comma: bool) -> Result<(), String> {
    const FORMULA_ERRORS: [&str; 7] = ["#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
    if FORMULA_ERRORS.contains(&text) {
        return Err(format!("the answer is the spreadsheet error {text}; mend the cell, or remove the row"));
    }
    let is_number = text.chars().all(|c| c.is_ascii_digit() || "-−+.,%\u{a0}\u{202f}".contains(c));
    if decimal_comma && is_number && text.matches(',').count() == 1 {
        return Err(format!(
            "the answer {} may have a decimal comma, as the file is separated by semicolons; write a decimal with a \
             point, thousands with no separator, and a list with a space after each comma",
            quote(text)
        ));
    }
    Ok(())
}
