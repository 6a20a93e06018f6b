//! A connection on which a statement is bounded, touches no other file, and gives the same rows whenever it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{ErrorCode, Statement, StatementStatus};
use serde_json::{Map, Value};

use super::text::{Guard, quote_name, stop_clock};

pub(super) const MAX_SQL_BYTES: usize = 16 << 10;
const MAX_VALUE_BYTES: usize = 256 << 10;
const MAX_RESULT_BYTES: usize = 32 << 20;
/// All the values that a statement holds at once.
const MAX_HELD_BYTES: usize = 256 << 20;
/// What SQLite allots to each value that a statement may hold, and so to each column of each of its subqueries.
const REGISTER_BYTES: usize = 56;
/// What a statement may write to temporary files, for each step of its limit.
const SPILL_PER_STEP: u64 = 50;
/// Steps of SQLite's virtual machine between two looks at the limits.
const TICK: u16 = 100;
const LOOK: Duration = Duration::from_millis(10);

/// Pragmas that only describe tables. Full-text tables ask for `data_version` themselves.
const PRAGMAS: [&str; 3] = ["table_info", "foreign_key_list", "data_version"];
pub(super) const REFUSED_FUNCTIONS: [&str; 7] =
    ["random", "randomblob", "load_extension", "fts3_tokenizer", "current_date", "current_time", "current_timestamp"];
const REFUSED: &str = "this kind of statement is not allowed";

/// What one statement may cost.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Steps of SQLite's virtual machine, which are the same on every computer.
    pub steps: u64,
    /// Only a backstop, for the few steps that can be slow.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { steps: 20_000_000, timeout: Duration::from_secs(30) }
    }
}

impl Limits {
    pub(super) fn start(self, db: &mut rusqlite::Connection) -> rusqlite::Result<()> {
        let (started, mut steps) = (Instant::now(), 0);
        // Most statements end before the first look at what they wrote.
        let (mut next_look, mut first_written) = (LOOK, None);
        let is_spent = move || {
            steps += u64::from(TICK);
            let (elapsed, mut spilled) = (started.elapsed(), 0);
            if elapsed > next_look {
                let now = written();
                (next_look, spilled) = (elapsed + LOOK, now.saturating_sub(*first_written.get_or_insert(now)));
            }
            steps > self.steps || elapsed > self.timeout || spilled > self.steps.saturating_mul(SPILL_PER_STEP)
        };
        db.progress_handler(TICK.into(), Some(is_spent))
    }

    pub(super) fn lift(db: &mut rusqlite::Connection) -> rusqlite::Result<()> {
        db.set_limit(Limit::SQLITE_LIMIT_LENGTH, i32::MAX)?;
        db.progress_handler(0, None::<fn() -> bool>)
    }
}

/// The bytes that this thread has written, which SQLite does not count for a sort. Only Linux says.
fn written() -> u64 {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap_or_default();
    counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The statement is wrong, refused or too costly.
    #[error("{0}")]
    Statement(String),
    /// The database or the disk gave way. Only another statement can show whether this one caused that.
    #[error("{0}")]
    Database(String),
}

pub(super) fn broken(cause: impl fmt::Display) -> Failure {
    Failure::Database(cause.to_string())
}

fn wrong(cause: impl Into<String>) -> Failure {
    Failure::Statement(cause.into())
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let (code, message) = match error {
            rusqlite::Error::Empty => return wrong("the query is empty"),
            rusqlite::Error::MultipleStatement => return wrong("give one statement at a time"),
            rusqlite::Error::SqlInputError { error, msg, .. } => (error.code, msg),
            other => (other.sqlite_error_code().unwrap_or(ErrorCode::Unknown), other.to_string()),
        };
        match code {
            ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly => wrong(REFUSED),
            ErrorCode::OperationInterrupted => wrong("the query takes too long"),
            ErrorCode::TooBig => wrong(format!(
                "a value is larger than {} KiB, or than its column's share of {} MiB",
                MAX_VALUE_BYTES >> 10,
                MAX_RESULT_BYTES >> 20
            )),
            // SQLite says the same of a statement with too many instructions.
            ErrorCode::OutOfMemory => wrong("the query is too complex, or needs too much memory"),
            ErrorCode::DatabaseCorrupt
            | ErrorCode::NotADatabase
            | ErrorCode::CannotOpen
            | ErrorCode::DiskFull
            | ErrorCode::SystemIoFailure => broken(message),
            _ => wrong(message),
        }
    }
}

/// A statement's result. A blob is the text `x'00ff'`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// There were more rows than were asked for.
    pub cut: bool,
}

/// Tables in lower case, and the columns that are read from each.
pub(super) type Reads = BTreeMap<String, BTreeSet<String>>;

pub struct Connection {
    db: rusqlite::Connection,
    limits: Limits,
    writable: bool,
    read: Arc<Mutex<Reads>>,
    is_trusted: Arc<AtomicBool>,
}

impl Connection {
    pub(super) fn confine(mut db: rusqlite::Connection, limits: Limits, writable: bool) -> rusqlite::Result<Self> {
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        limit_values(&db, MAX_VALUE_BYTES)?;
        db.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)?;
        db.set_limit(Limit::SQLITE_LIMIT_VDBE_OP, 25_000)?;
        let read = Arc::new(Mutex::new(Reads::new()));
        let is_trusted = Arc::new(AtomicBool::new(false));
        let (tables, allows_all) = (read.clone(), is_trusted.clone());
        db.authorizer(Some(move |context: AuthContext<'_>| {
            let allowed = match context.action {
                _ if allows_all.load(Ordering::Relaxed) => true,
                AuthAction::Select | AuthAction::Recursive => true,
                AuthAction::Read { table_name, column_name } => {
                    let mut tables = tables.lock().unwrap_or_else(PoisonError::into_inner);
                    tables.entry(table_name.to_ascii_lowercase()).or_default().insert(column_name.to_owned());
                    true
                }
                AuthAction::Function { function_name } => !REFUSED_FUNCTIONS.contains(&function_name),
                AuthAction::Pragma { pragma_name, .. } => PRAGMAS.contains(&pragma_name.to_ascii_lowercase().as_str()),
                AuthAction::Insert { .. }
                | AuthAction::Update { .. }
                | AuthAction::Delete { .. }
                | AuthAction::Transaction { .. } => writable,
                _ => false,
            };
            if allowed { Authorization::Allow } else { Authorization::Deny }
        }))?;
        Ok(Self { db, limits, writable, read, is_trusted })
    }

    /// Lifts all rules for statements of our own.
    pub(super) fn trusted(
        &mut self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<()>,
    ) -> rusqlite::Result<()> {
        Limits::lift(&mut self.db)?;
        self.is_trusted.store(true, Ordering::Relaxed);
        let result = work(&self.db);
        self.is_trusted.store(false, Ordering::Relaxed);
        result
    }

    /// Runs one statement, in which `:name` stands for that entry of `values`, and keeps up to `max_rows` rows.
    pub fn run(&mut self, sql: &str, values: &Map<String, Value>, max_rows: usize) -> Result<Rows, Failure> {
        self.limits.start(&mut self.db)?;
        self.read.lock().unwrap_or_else(PoisonError::into_inner).clear();
        limit_values(&self.db, MAX_VALUE_BYTES)?;
        // Columns are named after the text of their expressions, so the names come from the statement as it was written.
        let columns: Vec<String> = self.prepare(sql, values)?.column_names().map(str::to_owned).collect();
        let mut statement = self.db.prepare(&stop_clock(sql, Guard::All))?;
        bind(&mut statement, values)?;
        // SQLite builds a whole row before it shows any of it, and a subquery's row is never shown.
        let registers = usize::try_from(statement.get_status(StatementStatus::MemUsed)).unwrap_or(0) / REGISTER_BYTES;
        limit_values(&self.db, (MAX_RESULT_BYTES / columns.len().max(1)).min(MAX_HELD_BYTES / registers.max(1)))?;
        let (mut cursor, mut rows, mut bytes) = (statement.raw_query(), Vec::new(), 0);
        while let Some(row) = cursor.next()? {
            if rows.len() == max_rows {
                return Ok(Rows { columns, rows, cut: true });
            }
            let mut cells = Vec::with_capacity(columns.len());
            for column in 0..columns.len() {
                let cell = cell(row.get_ref(column)?);
                bytes += size_of::<Value>() + cell.as_str().map_or(0, str::len);
                if bytes > MAX_RESULT_BYTES {
                    return Err(wrong(format!("the result is larger than {} MiB", MAX_RESULT_BYTES >> 20)));
                }
                cells.push(cell);
            }
            rows.push(cells);
        }
        Ok(Rows { columns, rows, cut: false })
    }

    /// Whether `run` would accept the statement.
    pub fn check(&self, sql: &str, values: &Map<String, Value>) -> Result<(), Failure> {
        self.prepare(sql, values).map(drop)
    }

    fn prepare(&self, sql: &str, values: &Map<String, Value>) -> Result<Statement<'_>, Failure> {
        if sql.len() > MAX_SQL_BYTES || sql.contains('\0') {
            return Err(wrong(format!("a query is text of at most {} KiB", MAX_SQL_BYTES >> 10)));
        }
        let mut statement = self.db.prepare(&stop_clock(sql, Guard::Nothing))?;
        // VACUUM never meets the authorizer, and EXPLAIN prints addresses.
        if statement.is_explain() != 0 || !(self.writable || statement.readonly()) {
            return Err(wrong(REFUSED));
        }
        bind(&mut statement, values)?;
        Ok(statement)
    }

    /// Every row of a statement that has no parameters.
    pub fn all(&mut self, sql: &str) -> Result<Rows, Failure> {
        self.run(sql, &Map::new(), usize::MAX)
    }

    /// As `all`, with every table read from its end, which changes what a query has left to chance.
    pub(super) fn backwards(&mut self, sql: &str) -> Result<Rows, Failure> {
        self.trusted(|db| db.pragma_update(None, "reverse_unordered_selects", true))?;
        let rows = self.all(sql);
        self.trusted(|db| db.pragma_update(None, "reverse_unordered_selects", false))?;
        rows
    }

    pub(super) fn reads_a_table(&self, sql: &str) -> bool {
        self.read.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.check(sql, &Map::new()).is_ok() && !self.reads().is_empty()
    }

    /// The user's tables, and with `views` their views, in the order of their making.
    pub fn tables(&mut self, views: bool) -> Result<Vec<String>, Failure> {
        let kinds = if views { "'table', 'view'" } else { "'table'" };
        let sql = format!("SELECT name FROM sqlite_schema WHERE type IN ({kinds}) AND name NOT GLOB 'sqlite_*'");
        Ok(self.all(&sql)?.rows.iter().filter_map(|row| Some(row[0].as_str()?.to_owned())).collect())
    }

    pub fn columns(&mut self, table: &str) -> Result<Vec<String>, Failure> {
        Ok(self.all(&format!("SELECT * FROM {} LIMIT 0", quote_name(table)))?.columns)
    }

    /// What the last statement read.
    pub(super) fn reads(&self) -> Reads {
        self.read.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn limit_values(db: &rusqlite::Connection, bytes: usize) -> rusqlite::Result<()> {
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, bytes.min(MAX_VALUE_BYTES) as i32).map(drop)
}

fn bind(statement: &mut Statement<'_>, values: &Map<String, Value>) -> Result<(), Failure> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).unwrap_or("?");
        let value = name.strip_prefix(':').and_then(|name| values.get(name));
        let value = match value.ok_or_else(|| wrong(format!("nothing gives a value for {name}")))? {
            Value::Null => Sql::Null,
            Value::Bool(truth) => Sql::Integer((*truth).into()),
            Value::Number(number) => number.as_i64().map_or(Sql::Real(number.as_f64().unwrap_or(0.0)), Sql::Integer),
            Value::String(text) => Sql::Text(text.clone()),
            nested => Sql::Text(nested.to_string()),
        };
        statement.raw_bind_parameter(index, value)?;
    }
    Ok(())
}

fn cell(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Blob(bytes) => format!("x'{}'", hex::encode(bytes)).into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Real(number) => serde_json::Number::from_f64(number).map_or(number.to_string().into(), Value::Number),
        ValueRef::Integer(number) => number.into(),
        ValueRef::Null => Value::Null,
    }
}
