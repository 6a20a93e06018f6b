//! A database's rows in memory, and a private copy of it in which some of them are changed.

use std::collections::HashSet;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Params, params_from_iter};

use super::connection::{Connection, Failure, Limits, broken};
use super::text::quote_name;

/// Of one table. Each variant writes a table anew, so this bounds the time that grading takes.
const MAX_ROWS: usize = 5000;

pub(super) struct Snapshot {
    /// The statements that make the tables, their indexes and the views.
    schema: Vec<String>,
    pub tables: Vec<Table>,
}

#[derive(Clone)]
pub(super) struct Table {
    /// In lower case, as the columns' names are.
    pub name: String,
    pub columns: Vec<Column>,
    pub is_referred_to: bool,
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    /// Whether it is declared to be part of a primary key, or to be at either end of a foreign one.
    pub is_key: bool,
    pub values: Vec<Value>,
}

/// A value as a join would compare it, where `7` finds `'7'`.
pub(super) fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Integer(number) => Some(number.to_string()),
        Value::Real(number) => Some(number.to_string()),
        Value::Text(text) => Some(text.clone()),
        Value::Blob(bytes) => Some(hex::encode(bytes)),
    }
}

fn rows(db: &rusqlite::Connection, sql: &str, parameters: impl Params) -> rusqlite::Result<Vec<Vec<Value>>> {
    let owned = |value: ValueRef<'_>| match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    };
    let mut statement = db.prepare(sql)?;
    let width = statement.column_count();
    statement.query_map(parameters, |row| (0..width).map(|at| row.get_ref(at).map(owned)).collect())?.collect()
}

fn texts<const N: usize>(db: &rusqlite::Connection, sql: &str, of: impl Params) -> rusqlite::Result<Vec<[String; N]>> {
    let text = |row: &Vec<Value>| std::array::from_fn(|at| spelling(&row[at]).unwrap_or_default());
    Ok(rows(db, sql, of)?.iter().map(text).collect())
}

impl Table {
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, |column| column.values.len())
    }

    pub fn retain(&mut self, is_kept: &[bool]) {
        for column in &mut self.columns {
            let mut is_kept = is_kept.iter();
            column.values.retain(|_| is_kept.next() == Some(&true));
        }
    }

    /// Of a large table, first the rows that hold one of the texts `named`.
    fn read(db: &rusqlite::Connection, name: &str, named: &[String]) -> rusqlite::Result<Self> {
        let described = texts(db, "SELECT lower(name), pk FROM pragma_table_info(?)", [name])?;
        let names: Vec<_> = described.iter().map(|[name, _]| quote_name(name)).collect();
        let select = format!("SELECT {} FROM {}", names.join(", "), quote_name(name));
        let mut found = rows(db, &format!("{select} LIMIT {}", MAX_ROWS + 1), [])?;
        if found.len() > MAX_ROWS && !named.is_empty() {
            let list = (1..=named.len()).map(|at| format!("?{at}")).collect::<Vec<_>>().join(", ");
            let holds = names.iter().map(|name| format!("{name} IN ({list})")).collect::<Vec<_>>().join(" OR ");
            let part = |is, most| {
                rows(db, &format!("{select} WHERE ({holds}) {is} TRUE LIMIT {most}"), params_from_iter(named))
            };
            found = part("IS", MAX_ROWS / 2)?;
            found.extend(part("IS NOT", MAX_ROWS + 1 - found.len())?);
        }
        let column = |(at, [name, place]): (usize, [String; 2])| {
            let values = found.iter_mut().map(|row| std::mem::replace(&mut row[at], Value::Null)).collect();
            Column { name, is_key: place != "0", values }
        };
        Ok(Self {
            name: name.to_owned(),
            columns: described.into_iter().enumerate().map(column).collect(),
            is_referred_to: false,
        })
    }

    fn write(&self, db: &rusqlite::Connection) -> rusqlite::Result<()> {
        let table = quote_name(&self.name);
        db.execute(&format!("DELETE FROM {table}"), [])?;
        let names = self.columns.iter().map(|column| quote_name(&column.name)).collect::<Vec<_>>().join(", ");
        let places = vec!["?"; self.columns.len()].join(", ");
        let mut insert = db.prepare(&format!("INSERT OR ABORT INTO {table} ({names}) VALUES ({places})"))?;
        (0..self.len()).try_for_each(|row| {
            insert.execute(params_from_iter(self.columns.iter().map(|it| &it.values[row]))).map(drop)
        })
    }
}

impl Snapshot {
    pub fn read(db: &rusqlite::Connection, named: &[String]) -> rusqlite::Result<Self> {
        // A full-text table makes its own shadow tables.
        let own = "JOIN pragma_table_list l ON l.name = tbl_name COLLATE NOCASE \
                   WHERE l.type != 'shadow' AND l.name NOT GLOB 'sqlite_*' AND s.type != 'trigger' AND sql NOT NULL";
        let sql =
            format!("SELECT s.type, lower(s.name), sql FROM sqlite_schema s {own} ORDER BY s.type = 'index', s.rowid");
        let objects = texts::<3>(db, &sql, [])?;
        // A table of an extension that we lack is no reason to refuse the others.
        let tables = objects.iter().filter(|[kind, ..]| kind == "table");
        let tables = tables.filter_map(|[_, name, _]| Table::read(db, name, named).ok()).collect();
        let mut snapshot = Self { schema: objects.into_iter().map(|[.., sql]| sql).collect(), tables };
        let links = snapshot.links(db)?;
        for (table, column) in links.iter().flatten().copied() {
            snapshot.tables[table].columns[column].is_key = true;
        }
        links.iter().for_each(|&[_, (parent, _)]| snapshot.tables[parent].is_referred_to = true);
        snapshot.drop_orphans(&links);
        Ok(snapshot)
    }

    /// The places of each foreign key's column, and of the one that it refers to.
    fn links(&self, db: &rusqlite::Connection) -> rusqlite::Result<Vec<[(usize, usize); 2]>> {
        let sql = "SELECT lower(\"from\"), lower(\"table\"), lower(coalesce(\"to\", \
                   (SELECT name FROM pragma_table_info(f.\"table\") WHERE pk = seq + 1))) FROM pragma_foreign_key_list(?) f";
        let place = |table: &str, column: &str| {
            let at = self.tables.iter().position(|it| it.name == table)?;
            Some((at, self.tables[at].columns.iter().position(|it| it.name == column)?))
        };
        let mut links = Vec::new();
        for table in &self.tables {
            for [from, parent, to] in texts(db, sql, [&table.name])? {
                links.extend(place(&table.name, &from).zip(place(&parent, &to)).map(<[_; 2]>::from));
            }
        }
        Ok(links)
    }

    /// Leaves out the rows that refer to those that a large table has lost, since a right query may rely on a foreign key.
    fn drop_orphans(&mut self, links: &[[(usize, usize); 2]]) {
        let mut shortened: Vec<_> = (0..self.tables.len()).filter(|&at| self.tables[at].len() > MAX_ROWS).collect();
        while let Some(parent) = shortened.pop() {
            for &[(child, from), (_, to)] in links.iter().filter(|[_, (table, _)]| *table == parent) {
                let keys: HashSet<_> = self.tables[parent].columns[to].values.iter().map(spelling).collect();
                let has_parent = |value: &Value| *value == Value::Null || keys.contains(&spelling(value));
                let is_kept: Vec<_> = self.tables[child].columns[from].values.iter().map(has_parent).collect();
                if is_kept.contains(&false) {
                    self.tables[child].retain(&is_kept);
                    shortened.push(child);
                }
            }
        }
    }

    /// A database of these rows, for [`Connection::with_tables`].
    pub fn copy(&self, limits: Limits) -> Result<Connection, Failure> {
        let build = || {
            let db = rusqlite::Connection::open_in_memory()?;
            db.execute_batch("PRAGMA foreign_keys = off; BEGIN")?;
            // What cannot be made here fails the gold query if it needs it, and then the copy shows nothing.
            self.schema.iter().for_each(|sql| drop(db.execute(sql, [])));
            self.tables.iter().for_each(|table| drop(table.write(&db)));
            db.execute_batch("COMMIT")?;
            Connection::confine(db, limits, false)
        };
        build().map_err(broken)
    }
}

impl Connection {
    /// Calls `look` while `tables` stand in for those of their names. `None` where they break one of its constraints.
    pub(super) fn with_tables<T>(&mut self, tables: &[Table], look: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let written = self.trusted(|db| {
            db.execute_batch("BEGIN")?;
            tables.iter().try_for_each(|table| table.write(db))
        });
        let seen = written.ok().map(|()| look(self));
        // This fails only where a statement that failed has rolled back already.
        let _ = self.trusted(|db| db.execute_batch("ROLLBACK"));
        seen
    }
}
