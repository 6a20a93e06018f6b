//! Whether two results say the same.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// Equal as multisets of rows.
pub fn same_rows(left: &[Vec<Value>], right: &[Vec<Value>]) -> bool {
    let bag = |rows: &[Vec<Value>]| sorted(rows.iter().map(|row| row.iter().map(key).collect::<Vec<_>>()).collect());
    left.len() == right.len() && bag(left) == bag(right)
}

/// Equal as multisets of rows, or with `ordered` as lists, once the columns of `given` are put in some order.
pub(super) fn same_result(gold: &[Vec<Value>], given: &[Vec<Value>], ordered: bool) -> bool {
    if gold.len() != given.len() || gold.first().map(Vec::len) != given.first().map(Vec::len) {
        return false;
    }
    let columns = |rows: &[Vec<Value>]| -> Vec<Vec<String>> {
        (0..rows.first().map_or(0, Vec::len)).map(|at| rows.iter().map(|row| key(&row[at])).collect()).collect()
    };
    let (gold_columns, given_columns) = (columns(gold), columns(given));
    if ordered {
        return sorted(gold_columns) == sorted(given_columns);
    }
    let alike = vec![0; gold.len()];
    pair_up(&gold_columns, &given_columns.iter().collect::<Vec<_>>(), &alike, &alike)
}

/// Whether `given` is in an order that the query allows, which gave `up` and `down` with its ties broken either way.
pub(super) fn same_order(up: &[Vec<Value>], down: &[Vec<Value>], given: &[Vec<Value>]) -> bool {
    // How much more often each row has come in `up` so far. Where `down` has made up for all, no tie is open.
    let mut leads = [HashMap::new(), HashMap::new()];
    up.iter().zip(down).zip(given).all(|((up, down), given)| {
        for (lead, other) in leads.iter_mut().zip([down, given]) {
            for (row, step) in [(cells(up), 1), (cells(other), -1)] {
                let count = lead.remove(&row).unwrap_or(0) + step;
                lead.extend((count != 0).then_some((row, count)));
            }
        }
        !leads[0].is_empty() || leads[1].is_empty()
    })
}

pub(super) fn distinct(rows: &[Vec<Value>]) -> Vec<Vec<Value>> {
    let mut seen = HashSet::new();
    rows.iter().filter(|row| seen.insert(row.iter().map(key).collect::<Vec<_>>())).cloned().collect()
}

pub(super) fn is_part(part: &[Vec<Value>], whole: &[Vec<Value>]) -> bool {
    let whole: HashSet<_> = whole.iter().map(|row| cells(row)).collect();
    part.iter().all(|row| whole.contains(&cells(row)))
}

/// What a query returns when its condition matches no row.
pub(super) fn is_blank(rows: &[Vec<Value>]) -> bool {
    rows.len() <= 1 && rows.iter().flatten().all(|cell| cell.is_null() || cell.as_f64() == Some(0.0))
}

/// A row, whatever the order of its columns.
fn cells(row: &[Value]) -> Vec<String> {
    sorted(row.iter().map(key).collect())
}

/// Finds a partner among `given` for each of `gold`. Rows with the same class agree in the columns paired so far.
fn pair_up(gold: &[Vec<String>], given: &[&Vec<String>], gold_classes: &[usize], given_classes: &[usize]) -> bool {
    let Some((column, rest)) = gold.split_first() else { return true };
    let mut classes = HashMap::new();
    let mut refine = |old: &[usize], cells: &[String]| -> Vec<usize> {
        let class = |(&old, cell): (&usize, &String)| {
            let next = classes.len();
            *classes.entry((old, cell.clone())).or_insert(next)
        };
        old.iter().zip(cells).map(class).collect()
    };
    let gold_classes = refine(gold_classes, column);
    let wanted = sorted(gold_classes.clone());
    // Trying each of several identical columns would take factorial time.
    let mut tried = HashSet::new();
    (0..given.len()).filter(|&at| tried.insert(given[at])).any(|at| {
        let given_classes = refine(given_classes, given[at]);
        sorted(given_classes.clone()) == wanted
            && pair_up(rest, &[&given[..at], &given[at + 1..]].concat(), &gold_classes, &given_classes)
    })
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}

/// 2 and 2.0 are one value, and so are sums that differ only by the order of their terms.
fn key(cell: &Value) -> String {
    match cell.as_f64().filter(|_| cell.is_f64()) {
        Some(real) if real.fract() == 0.0 => (real + 0.0).to_string(),
        Some(real) => format!("{real:.11e}").parse().unwrap_or(real).to_string(),
        None => cell.to_string(),
    }
}
