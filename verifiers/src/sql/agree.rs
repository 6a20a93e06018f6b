//! Whether a query gives the gold's result on one database, where ties may leave either with a choice.

use serde_json::Value;

use super::compare::{distinct, is_blank, is_part, same_order, same_result};
use super::connection::{Connection, Failure};
use super::text::{break_ties, orders_rows};

pub(super) type Table = Vec<Vec<Value>>;

/// What a query returns, and then what it does when its ties are broken upwards, and downwards.
struct Readings([Table; 3]);

impl Readings {
    fn of(connection: &mut Connection, query: &str, rows: &Table) -> Self {
        let width = rows.first().map_or(1, Vec::len);
        let [up, down] = ["ASC", "DESC"].map(|way| {
            connection.all(&break_ties(query, width, way)).map_or_else(|_| rows.clone(), |found| found.rows)
        });
        Self([rows.clone(), up, down])
    }

    fn allow(&self, given: &Table) -> bool {
        let [_, up, down] = &self.0;
        self.0.iter().any(|rows| same_result(rows, given, false)) && same_order(up, down, given)
    }

    /// Whether chance decides which rows the query returns.
    fn are_open(&self, connection: &mut Connection, query: &str) -> bool {
        let backwards = connection.backwards(query).ok().map(|found| found.rows);
        self.0.iter().chain(&backwards).any(|rows| !same_result(&self.0[0], rows, false))
    }
}

/// `rows` are what `gold` returns on `connection`.
pub(super) fn agrees(connection: &mut Connection, gold: &str, rows: &Table, given: &Table) -> bool {
    let ordered = orders_rows(gold);
    same_result(rows, given, ordered) || (ordered && Readings::of(connection, gold, rows).allow(given))
}

/// What the gold and an answer return on a variant.
pub(super) struct Outcome {
    pub rows: Table,
    pub given: Table,
    /// `None` where the variant has no one right result.
    pub agrees: Option<bool>,
}

/// As `agrees`, on a variant. It may have ties and repeats that the question's author never met, so those are excused.
pub(super) fn on_variant(connection: &mut Connection, gold: &str, query: &str) -> Result<Option<Outcome>, Failure> {
    let Ok(rows) = connection.all(gold).map(|found| found.rows) else { return Ok(None) };
    let given = connection.all(query)?.rows;
    let differs_by_repeats = || rows.len() != given.len() && same_result(&distinct(&rows), &distinct(&given), false);
    if agrees(connection, gold, &rows, &given) || (is_blank(&rows) && is_blank(&given)) || differs_by_repeats() {
        return Ok(Some(Outcome { rows, given, agrees: Some(true) }));
    }
    let mut is_open = |query, rows| Readings::of(connection, query, rows).are_open(connection, query);
    let is_excused = rows.is_empty() == given.is_empty()
        && (is_open(gold, &rows) || (given.len() < rows.len() && is_part(&given, &rows) && is_open(query, &given)));
    Ok(Some(Outcome { rows, given, agrees: (!is_excused).then_some(false) }))
}
