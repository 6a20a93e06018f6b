//! Opens a database file, or builds a database in memory from a script.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{ErrorCode, OpenFlags};

use super::connection::{Connection, Failure, Limits, REFUSED_FUNCTIONS, broken};
use super::text::{Guard, stop_clock};

/// 256 MiB, for a database that is built in memory.
const MAX_PAGES: u32 = 1 << 16;

/// Where a database comes from. It is never changed.
#[derive(Clone, Debug)]
pub struct Database(Origin);

#[derive(Clone, Debug)]
enum Origin {
    File(PathBuf),
    Script(Arc<str>),
}

impl Database {
    pub fn file(path: &Path) -> Self {
        Self(Origin::File(path.to_owned()))
    }

    /// The database that these statements build in memory.
    pub fn script(sql: &str) -> Self {
        Self(Origin::Script(stop_clock(sql, Guard::Literals).into()))
    }

    pub fn read(&self, limits: Limits) -> Result<Connection, Failure> {
        Connection::confine(self.open(limits)?, limits, false).map_err(broken)
    }

    /// For our own statements only.
    pub(super) fn open(&self, limits: Limits) -> Result<rusqlite::Connection, Failure> {
        let mut db = match &self.0 {
            Origin::File(path) => open_file(path)?,
            Origin::Script(script) => build(&[script], limits)?,
        };
        Limits::lift(&mut db).map_err(broken)?;
        // The first statement parses the schema, which must not count against a query's steps.
        db.execute_batch("SELECT 1 FROM sqlite_schema WHERE 0; PRAGMA query_only = true").map_err(broken)?;
        Ok(db)
    }

    /// A private copy of a script's database that takes writes, after the statements of `setup`.
    pub fn copy(&self, limits: Limits, setup: &str) -> Result<Connection, Failure> {
        let Origin::Script(script) = &self.0 else { return Err(broken("a database file is only ever read")) };
        let db = build(&[script, &stop_clock(setup, Guard::Literals)], limits)?;
        Connection::confine(db, limits, true).map_err(broken)
    }
}

fn open_file(path: &Path) -> Result<rusqlite::Connection, Failure> {
    let name = path.to_str().ok_or_else(|| broken("the path is not UTF-8"))?;
    if std::fs::metadata(format!("{name}-wal")).is_ok_and(|log| log.len() > 0) {
        return Err(broken(
            "its write-ahead log holds changes; close the program that has it open, or copy it with .backup",
        ));
    }
    // An immutable database gets no lock, journal or shared-memory file beside it.
    let name = name.replace('%', "%25").replace('?', "%3f").replace('#', "%23").replace('/', "%2f");
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    rusqlite::Connection::open_with_flags(format!("file:{name}?immutable=1"), flags).map_err(broken)
}

fn build(scripts: &[&str], limits: Limits) -> Result<rusqlite::Connection, Failure> {
    let run = || {
        let mut db = rusqlite::Connection::open_in_memory()?;
        // A dump fills its tables in any order.
        db.pragma_update(None, "foreign_keys", false)?;
        db.pragma_update(None, "max_page_count", MAX_PAGES)?;
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        db.authorizer(Some(|context: AuthContext<'_>| match context.action {
            AuthAction::Pragma { .. } => Authorization::Ignore,
            AuthAction::Function { function_name } if REFUSED_FUNCTIONS.contains(&function_name) => Authorization::Deny,
            _ => Authorization::Allow,
        }))?;
        limits.start(&mut db)?;
        scripts.iter().try_for_each(|script| db.execute_batch(script))?;
        if !db.is_autocommit() {
            db.execute_batch("COMMIT")?;
        }
        db.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
        db.pragma_update(None, "foreign_keys", true)?;
        Ok(db)
    };
    run().map_err(|error| match error {
        rusqlite::Error::SqlInputError { msg, sql, offset, .. } => {
            let near = sql.get(usize::try_from(offset).unwrap_or(0)..).and_then(|rest| rest.lines().next());
            broken(format!("{msg}, at {:?}", near.unwrap_or_default().chars().take(60).collect::<String>()))
        }
        other if other.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
            broken("the script builds more than 256 MiB; make it a database file")
        }
        other => broken(Failure::from(other)),
    })
}
