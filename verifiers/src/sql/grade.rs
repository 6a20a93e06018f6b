//! Grades a query against a gold query by what the two return.

use serde_json::Value;

use super::compare::same_result;
use super::connection::{Connection, Failure, Limits, Reads};
use super::database::Database;
use super::text::{orders_rows, quote_name, stated_query};
use crate::Response;
use crate::Verdict;

type Table = Vec<Vec<Value>>;

/// What a gold query returns on each database of a task. The policy explores the first one only.
pub struct Gold<'a> {
    query: &'a str,
    databases: &'a [Database],
    limits: Limits,
    results: Vec<Table>,
    reads: Reads,
}

impl<'a> Gold<'a> {
    /// The error says why the gold cannot tell right from wrong.
    pub fn new(query: &'a str, databases: &'a [Database], limits: Limits) -> Result<Self, String> {
        let mut gold = Self { query, databases, limits, results: Vec::new(), reads: Reads::new() };
        for database in databases {
            let mut connection = database.read(limits).map_err(|cause| format!("the database is unusable: {cause}"))?;
            let result = connection.all(query).map_err(|cause| format!("the gold query fails: {cause}"))?;
            gold.results.push(result.rows);
            gold.reads = connection.reads();
        }
        if gold.results.iter().all(|rows| is_blank(rows)) {
            return Err("the gold query finds nothing, and so would many wrong ones; mend it, or add a database on \
                        which it finds something"
                .to_owned());
        }
        Ok(gold)
    }

    /// The result on the database that the policy explores.
    pub fn rows(&self) -> &[Vec<Value>] {
        &self.results[0]
    }

    pub fn grade(&self, response: &Response) -> Verdict {
        let query = response.reply().ok_or("the response ends inside its reasoning").and_then(stated_query);
        match query.map_or_else(|cause| Ok(Some(cause.to_owned())), |query| self.fault(query)) {
            Ok(None) => Verdict::binary(true, "the query returns the gold query's result"),
            Ok(Some(fault)) => Verdict::binary(false, fault),
            Err(Failure::Statement(cause)) => {
                Verdict::binary(false, format!("the query fails: {}", &cause[..cause.floor_char_boundary(200)]))
            }
            Err(Failure::Database(cause)) => Verdict::ungradable(format!("the database is unusable: {cause}")),
        }
    }

    fn fault(&self, query: &str) -> Result<Option<String>, Failure> {
        let ordered = orders_rows(self.query);
        for (index, (database, gold)) in self.databases.iter().zip(&self.results).enumerate() {
            let mut connection = database.read(self.limits)?;
            let given = connection.run(query, &serde_json::Map::new(), gold.len() + 1)?.rows;
            if connection.reads().is_empty() && !self.reads.is_empty() {
                return Ok(Some("the query reads no table".to_owned()));
            }
            if !same_result(gold, &given, ordered) {
                let what =
                    if same_result(gold, &given, false) { "the rows are in the wrong order" } else { "wrong result" };
                let place = if index == 0 { "" } else { " on a hidden database" };
                return Ok(Some(format!("{what}{place}")));
            }
        }
        let is_tested = self.results.iter().any(|rows| !same_result(self.rows(), rows, false) && !is_blank(rows));
        let holds = is_tested || self.follows_the_data(query, ordered)?;
        Ok((!holds).then(|| "the result is right only for these very rows".to_owned()))
    }

    /// Changes the first database in small ways. Where that changes the gold result, a query that gives constants
    /// never keeps up. One agreement is enough, since a change may break a key that a right query relies on.
    fn follows_the_data(&self, query: &str, ordered: bool) -> Result<bool, Failure> {
        let mut original = self.databases[0].read(self.limits)?;
        let (mut halved, mut shifted) = (Vec::new(), Vec::new());
        for (table, columns) in &self.reads {
            halved.extend(halves(&mut original, table).map(|select| (table, select)));
            shifted.extend(columns.iter().filter_map(|column| Some((table, shift(&mut original, table, column)?))));
        }

        // The best evidence decides. Fetching the right row by its id survives a shift, and any query can be blank.
        let mut when_blank = None;
        for variants in [halved, shifted] {
            let mut disagreed = false;
            for (table, select) in variants {
                let Ok(mut variant) = self.databases[0].read_as(self.limits, table, &select) else { continue };
                let gold = variant.all(self.query).ok().filter(|gold| !same_result(self.rows(), &gold.rows, false));
                let Some(gold) = gold.map(|gold| gold.rows) else { continue };
                let agrees = match variant.run(query, &serde_json::Map::new(), gold.len() + 1) {
                    Err(Failure::Statement(_)) => false,
                    given => same_result(&gold, &given?.rows, ordered),
                };
                match agrees {
                    _ if is_blank(&gold) => *when_blank.get_or_insert(false) |= agrees,
                    true => return Ok(true),
                    false => disagreed = true,
                }
            }
            if disagreed {
                return Ok(false);
            }
        }
        Ok(when_blank.unwrap_or(true))
    }
}

/// Two queries, each for half of the rows of `table`.
fn halves(connection: &mut Connection, table: &str) -> [String; 2] {
    let table = format!("main.{}", quote_name(table));
    let half = format!("(SELECT count(*) / 2 FROM {table})");
    // A condition keeps the table's indexes in use, and a limit does not.
    let clauses = match connection.all(&format!("SELECT rowid FROM {table} LIMIT 0")) {
        Ok(_) => ["WHERE rowid & 1 = 0".to_owned(), "WHERE rowid & 1 = 1".to_owned()],
        Err(_) => [format!("LIMIT {half}"), format!("LIMIT -1 OFFSET {half}")],
    };
    clauses.map(|clause| format!("SELECT * FROM {table} {clause}"))
}

/// A query for the rows of `table`, with every value of `column` changed.
fn shift(connection: &mut Connection, table: &str, column: &str) -> Option<String> {
    let select = |name: &String| match quote_name(name) {
        quoted if name == column => {
            format!("iif(typeof({quoted}) = 'text', {quoted} || '1', {quoted} + 1) AS {quoted}")
        }
        quoted => quoted,
    };
    let columns = connection.columns(table).ok()?.iter().map(select).collect::<Vec<_>>().join(", ");
    Some(format!("SELECT {columns} FROM main.{}", quote_name(table)))
}

/// What a query returns when its condition matches no row.
fn is_blank(rows: &[Vec<Value>]) -> bool {
    rows.len() <= 1 && rows.iter().flatten().all(|cell| cell.is_null() || cell.as_f64() == Some(0.0))
}
