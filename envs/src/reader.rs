//! Reads the rows of one source by their layout: what rewards see of each, and which columns nothing reads.

use rlvr_verifiers::MultipleChoice;

use crate::choices::{self, AnswerIs, Listed};
use crate::columns::{self, ID, QUESTION};
use crate::config::{Reward, Table};
use crate::error::Error;
use crate::files::{Columns, Row, Rows, same_name};
use crate::kinds::Kind;
use crate::layouts::Layouts;

pub(crate) struct Reader {
    pub layouts: Layouts,
    /// How the golds point at options, for a kind that has any.
    readings: Option<Vec<AnswerIs>>,
    seed: u64,
}

impl Reader {
    /// `seed` shuffles options that come as one right and several wrong ones.
    pub fn new(table: &Table, rows: &Rows, seed: u64) -> Result<Self, Error> {
        let layouts = Layouts::new(table);
        let readings = table.kind.is_math().then(|| choices::readings(rows, &layouts)).transpose()?;
        Ok(Self { layouts, readings, seed })
    }

    /// The row as rewards see it, and the table by which it was read. It has every column that it came with, each field
    /// under its own name, and its options.
    pub fn read(&self, row: &Row) -> Result<(Columns, &Table), String> {
        let (table, _) = self.layouts.of(&row.columns);
        let mut columns = columns::apply_mapping(&row.columns, table)?;
        for field in table.kind.domain().fields() {
            let Some((path, value)) = field.locate(&row.columns, table) else { continue };
            // A program's arguments are read by Python, which has the numbers that JSON lacks.
            let exact = row.exact.iter().find(|(name, _)| table.kind == Kind::Code && same_name(name, path));
            let value = exact.map_or_else(|| value.clone(), |(_, text)| text.as_str().into());
            columns.insert(field.name.to_owned(), value);
        }
        if let Some(readings) = self.readings.as_ref().filter(|_| MultipleChoice::of_row(&row.columns).is_none())
            && let Some(listed) = Listed::find(&row.columns, table)?
        {
            let choice = listed.resolve(readings, self.seed, row, table)?;
            columns.insert(MultipleChoice::COLUMN.to_owned(), serde_json::json!(choice));
        }
        Ok((columns, table))
    }

    /// What the row adds to what is `known`.
    pub fn usage(&self, row: &Columns, known: &Usage) -> Usage {
        let filled = row.iter().filter(|(_, value)| !columns::is_blank(value)).map(|(name, _)| name);
        let open: Vec<_> =
            filled.filter(|&name| !known.0.iter().any(|(seen, is_used)| *is_used && seen == name)).collect();
        let used = if open.is_empty() { Vec::new() } else { self.used(row) };
        let is_used = |name: &str| used.iter().any(|path| [path, root(path)].iter().any(|it| same_name(name, it)));
        Usage(open.into_iter().map(|name| (name.clone(), is_used(name))).collect())
    }

    fn used(&self, row: &Columns) -> Vec<String> {
        let (table, _) = self.layouts.of(row);
        let fields = [&QUESTION, &ID].into_iter().chain(table.kind.domain().fields());
        let mut used: Vec<&str> = fields.filter_map(|field| Some(field.locate(row, table)?.0)).collect();
        used.extend(table.columns.values().map(String::as_str));
        used.extend(table.rewards().iter().flat_map(Reward::columns));
        let mut options = Vec::new();
        if self.readings.is_some() {
            used.push(MultipleChoice::COLUMN);
            used.extend(columns::context(row, table).into_iter().map(|(path, _)| path));
            options = Listed::find(row, table).ok().flatten().map(|listed| listed.sources).unwrap_or_default();
        }
        used.into_iter().map(str::to_owned).chain(options).collect()
    }
}

/// The columns of some rows in the order of the file, each with whether a prompt or a built-in reward has read it.
#[derive(Default)]
pub(crate) struct Usage(Vec<(String, bool)>);

impl Usage {
    pub fn add(&mut self, more: Self) {
        for (name, is_used) in more.0 {
            match self.0.iter().position(|(seen, _)| *seen == name) {
                Some(at) => self.0[at].1 |= is_used,
                None if self.0.len() < MAX_COLUMNS => self.0.push((name, is_used)),
                None => {}
            }
        }
    }

    pub fn unused(self) -> Vec<String> {
        self.0.into_iter().filter(|(_, is_used)| !is_used).map(|(name, _)| name).collect()
    }
}

/// How many different columns are kept track of.
const MAX_COLUMNS: usize = 200;

/// The column that a dotted path leads into.
fn root(path: &str) -> &str {
    path.split_once('.').map_or(path, |(column, _)| column)
}
