//! Rows from Parquet, with lists and structs as JSON arrays and objects.

use std::cell::Cell;
use std::panic::{self, UnwindSafe};
use std::sync::{Arc, Once};

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;

use super::{Columns, Place, Row};
use crate::error::Error;

pub(super) fn rows(file: &Arc<str>, bytes: Vec<u8>) -> Result<Vec<Row>, Error> {
    let read = || -> Result<Vec<Columns>, ParquetError> {
        let reader = SerializedFileReader::new(bytes::Bytes::from(bytes))?;
        reader.get_row_iter(None)?.map(|row| row.map(|row| object(&row))).collect()
    };
    let cause = match catch_quietly(read) {
        Ok(Ok(rows)) => {
            return Ok(rows.into_iter().zip(1..).map(|(row, n)| Row::new(Place::row(file, n), row)).collect());
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a page is damaged".to_owned(),
    };
    Err(Error::at(file, format!("cannot be read as Parquet ({cause}); copy it again, or write it as JSONL")))
}

/// The record reader panics on some damaged files. That is bad input, so it must not be printed as a crash.
fn catch_quietly<T>(read: impl FnOnce() -> T + UnwindSafe) -> std::thread::Result<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !QUIET.get() {
                report(info);
            }
        }));
    });
    QUIET.set(true);
    let result = panic::catch_unwind(read);
    QUIET.set(false);
    result
}

fn object(row: &parquet::record::Row) -> Columns {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

fn value(field: &Field) -> Value {
    match field {
        // Widening would make 0.1 into 0.10000000149011612, which is another answer.
        Field::Float(float) => float.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        // Older writers store text without saying so.
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| field.to_json_value(), Value::from),
        Field::Decimal(_) => field.to_string().trim_end_matches('.').into(),
        Field::Group(row) => object(row).into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        _ => field.to_json_value(),
    }
}
