//! What a row says that a reply must be about, since its instructions speak only of form.

use serde_json::{Map, Value};

use super::parse::filled;
use super::text::{composed, count_whole, excerpt};

/// Words and phrases, in lower case.
pub(super) struct Content {
    pub wanted: Vec<String>,
    unwanted: Vec<String>,
}

impl Content {
    pub fn of(columns: &Map<String, Value>) -> Result<Self, String> {
        Ok(Self { wanted: phrases(columns, "must_mention")?, unwanted: phrases(columns, "must_not_mention")? })
    }

    /// Why the reply is not about its task, if it is not.
    pub fn fault(&self, reply: &str) -> Option<String> {
        let reply = composed(reply).to_lowercase();
        let is_there = |phrase: &&String| count_whole(&reply, phrase) > 0;
        let missing = self.wanted.iter().find(|phrase| !is_there(phrase));
        let missing = missing.map(|phrase| format!("the reply does not mention {}", excerpt(phrase)));
        missing.or_else(|| self.unwanted.iter().find(is_there).map(|it| format!("the reply mentions {}", excerpt(it))))
    }
}

/// One phrase or a list, which a table's cell holds as JSON text.
fn phrases(columns: &Map<String, Value>, name: &str) -> Result<Vec<String>, String> {
    let items = match columns.get(name) {
        Some(Value::String(text)) if !text.trim().is_empty() && !text.starts_with('[') => vec![text.as_str().into()],
        Some(number @ Value::Number(_)) => vec![number.clone()],
        _ => super::parse::list(columns, name)?.into_owned(),
    };
    let phrase = |item: &Value| Some(item.as_f64().map(|it| it.to_string()).or_else(|| filled(item))?.to_lowercase());
    let all: Option<_> = items.iter().map(phrase).collect();
    all.ok_or_else(|| format!("`{name}` must hold words or phrases, and none that is empty"))
}
