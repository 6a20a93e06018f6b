//! Rows from JSON: one object per line, or one array of objects.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Place, Row, same_name};
use crate::error::{Error, quote};

pub(super) fn rows(file: &Arc<str>, text: &str, expected: &[&str]) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start_matches([' ', '\t', '\n']).len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let place = Place::line(file, line);
        let Some(raw) = stream.next() else { return Ok(rows) };
        let raw = raw.map_err(|error| syntax_error(file, text, line, &error))?;
        let value = parse(raw).map_err(|cause| Error::at(&place, cause))?;
        let whole_file = rows.is_empty() && text[stream.byte_offset()..].trim().is_empty();
        match if whole_file { unwrap(value, expected) } else { value } {
            Value::Array(items) if whole_file => {
                return items.into_iter().zip(1..).map(|(item, number)| row(Place::row(file, number), item)).collect();
            }
            value => rows.push(row(place, value)?),
        }
    }
}

fn row(place: Place, value: Value) -> Result<Row, Error> {
    match value {
        Value::Object(columns) => Ok(Row::new(place, columns)),
        other => {
            Err(Error::at(place, format!("a row must be a JSON object, and this is {}", quote(&other.to_string()))))
        }
    }
}

/// Takes the rows out of `{"data": [...]}`: an object that is no task itself, and holds one list of objects.
fn unwrap(value: Value, expected: &[&str]) -> Value {
    let Value::Object(mut object) = value else { return value };
    let is_rows = |value: &Value| value.get(0).is_some_and(Value::is_object);
    let is_task = object.keys().any(|key| expected.iter().any(|name| same_name(key, name)));
    if !is_task
        && object.values().filter(|value| is_rows(value)).count() == 1
        && let Some(rows) = object.values_mut().find(|value| is_rows(value))
    {
        return rows.take();
    }
    Value::Object(object)
}

fn parse(raw: &RawValue) -> Result<Value, String> {
    let mut value = serde_json::from_str(raw.get()).map_err(|error| match cause(&error).as_str() {
        "recursion limit exceeded" => "nested more than 127 levels deep".to_owned(),
        "number out of range" => "a number is too large for JSON; put it in quotes".to_owned(),
        cause => format!("not valid JSON: {cause}"),
    })?;
    keep_digits(&mut value, raw);
    Ok(value)
}

/// Turns whole numbers beyond 64 bits into text. As floats they would silently become other answers.
fn keep_digits(value: &mut Value, raw: &RawValue) {
    fn has_huge(value: &Value) -> bool {
        match value {
            Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|float| float.abs() > 9e18),
            Value::Array(items) => items.iter().any(has_huge),
            Value::Object(object) => object.values().any(has_huge),
            _ => false,
        }
    }
    if !has_huge(value) {
        return;
    }
    match value {
        Value::Array(items) => {
            let raws: Vec<&RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
            items.iter_mut().zip(raws).for_each(|(item, raw)| keep_digits(item, raw));
        }
        Value::Object(object) => {
            let raws: HashMap<String, &RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
            for (key, item) in object {
                raws.get(key).into_iter().for_each(|raw| keep_digits(item, raw));
            }
        }
        _ if raw.get().contains(['.', 'e', 'E']) => {}
        _ => *value = raw.get().into(),
    }
}

/// serde_json's message without the position that it appends.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

fn syntax_error(file: &Arc<str>, text: &str, start_line: usize, error: &serde_json::Error) -> Error {
    let line_at = |number: usize| text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    // A JSONL row that lacks its closing brace or quote is only noticed on the line after it.
    let first = line_at(start_line).trim();
    let unclosed =
        error.line() > start_line && first.starts_with('{') && first.len() > 1 && !first.ends_with(['[', '{']);
    let number = if unclosed { start_line } else { error.line() };
    let line = line_at(number);
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let cause = cause(error);
    let advice = if unclosed || error.is_eof() || cause.starts_with("control character") {
        "a row or text is not closed; is the file whole? In a text, write a line break as \\n and a tab as \\t"
    } else if rest.starts_with("NaN") || rest.starts_with("Infinity") {
        "JSON has no NaN or Infinity; write null"
    } else if rest.starts_with('\'') || ["True", "False", "None"].iter().any(|word| rest.starts_with(word)) {
        "this is Python's notation; write the rows with `json.dumps`"
    } else if cause == "invalid escape" {
        "a backslash is written twice in JSON, as in \"\\\\sqrt{2}\""
    } else if rest.starts_with(['/', '#']) {
        "JSON has no comments; remove it"
    } else if rest.starts_with(',') || cause == "trailing comma" || rest.starts_with([']', '}']) {
        "remove the extra comma or bracket"
    } else {
        "write one JSON object per line, or end the name in .csv, .tsv or .parquet if that is what the file is"
    };
    let near = quote(if unclosed || rest.is_empty() { line } else { rest });
    Error::at(Place::line(file, number), format!("not valid JSON ({cause}) at {near}: {advice}"))
}
