//! Rows as Parquet, one bounded row group at a time.
//!
//! Messages with tools are JSON values, not structs. A struct would give every message a null `tool_calls`, which
//! some chat templates take for a call, and every call the arguments of all the others.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use serde_json::Value;

use super::rows::{Column, Type};

const GROUP_BYTES: usize = 4 << 20;

pub(super) struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    columns: Vec<Column>,
    rows: Vec<Value>,
    bytes: usize,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(sink: W, columns: Vec<Column>) -> Result<Self> {
        let schema =
            parse_message_type(&format!("message row {{ {} }}", columns.iter().map(field).collect::<String>()))?;
        // Statistics are held until the end of the file, and those of free text help no reader.
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::None);
        let file = SerializedFileWriter::new(sink, Arc::new(schema), Arc::new(properties.build()))?;
        Ok(Self { file, columns, rows: Vec::new(), bytes: 0 })
    }

    pub fn push(&mut self, line: &[u8]) -> Result<()> {
        self.rows.push(serde_json::from_slice(line).map_err(|error| ParquetError::External(error.into()))?);
        self.bytes += line.len();
        if self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.flush()?;
        }
        self.file.close().map(drop)
    }

    fn flush(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for &(name, kind) in &self.columns {
            let cells = || self.rows.iter().map(|row| &row[name]);
            match kind {
                Type::Text => write::<ByteArrayType>(&mut group, cells().map(text).collect(), None)?,
                Type::Integer => write::<Int64Type>(&mut group, cells().filter_map(Value::as_i64).collect(), None)?,
                Type::Float => write::<DoubleType>(&mut group, cells().filter_map(Value::as_f64).collect(), None)?,
                Type::Objects => write_lists(&mut group, cells(), |item| item.to_string().into_bytes().into())?,
                Type::PlainMessages => {
                    write_lists(&mut group, cells(), |message| text(&message["role"]))?;
                    write_lists(&mut group, cells(), |message| text(&message["content"]))?;
                }
            }
        }
        group.close()?;
        self.rows.clear();
        self.bytes = 0;
        Ok(())
    }
}

fn field(&(name, kind): &Column) -> String {
    let list = |element| format!("required group {name} (LIST) {{ repeated group list {{ {element} }} }}");
    match kind {
        Type::Text => format!("required binary {name} (STRING);"),
        Type::Integer => format!("required int64 {name};"),
        Type::Float => format!("required double {name};"),
        Type::Objects => list("required binary element (JSON);"),
        Type::PlainMessages => {
            list("required group element { required binary role (STRING); required binary content (STRING); }")
        }
    }
}

fn text(value: &Value) -> ByteArray {
    value.as_str().unwrap_or_default().into()
}

/// One leaf of a list column. An item is defined at level 1 and an empty list at 0; a row starts at repetition 0.
fn write_lists<'a>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    lists: impl Iterator<Item = &'a Value>,
    leaf: impl Fn(&Value) -> ByteArray,
) -> Result<()> {
    let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
    for list in lists {
        let items = list.as_array().map_or(&[][..], Vec::as_slice);
        values.extend(items.iter().map(&leaf));
        for index in 0..items.len().max(1) {
            definitions.push(i16::from(!items.is_empty()));
            repetitions.push(i16::from(index > 0));
        }
    }
    write::<ByteArrayType>(group, values, Some((&definitions, &repetitions)))
}

fn write<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    values: Vec<T::T>,
    levels: Option<(&[i16], &[i16])>,
) -> Result<()> {
    let mut column = group.next_column()?.expect("the schema was made from these columns");
    let (definitions, repetitions) = levels.unzip();
    column.typed::<T>().write_batch(&values, definitions, repetitions)?;
    column.close()
}
