//! A model's Jinja chat template, rendered as transformers renders it.

use std::fs;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Map, Value};

use crate::{Error, Folder, Result};

const NAME: &str = "chat template";

type Rendered<T> = std::result::Result<T, minijinja::Error>;

pub(crate) struct Template(Environment<'static>);

impl Template {
    /// `settings` is `tokenizer_config.json`.
    pub fn open(folder: &Folder, settings: &Value) -> Result<Self> {
        compile(&source(folder, settings)?).map(Self).map_err(|error| Error::input(folder.path(), error))
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Rendered<String> {
        self.0.get_template(NAME)?.render(Serde(variables))
    }
}

fn source(folder: &Folder, settings: &Value) -> Result<String> {
    let file = folder.path().join("chat_template.jinja");
    if file.exists() {
        return fs::read_to_string(&file).map_err(|error| Error::input(&file, error));
    }
    let field = &settings["chat_template"];
    let named = field.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
    (named.map_or(field, |entry| &entry["template"]).as_str().map(str::to_owned)).ok_or_else(|| {
        Error::input(
            folder.path(),
            "no chat template in chat_template.jinja or tokenizer_config.json; use an instruct model",
        )
    })
}

fn compile(source: &str) -> Rendered<Environment<'static>> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| Rendered::<String>::Err(invalid(message)));
    jinja.add_filter("tojson", to_json);
    // transformers' `generation` block only marks the assistant's text. Like `with`, it has a scope of its own.
    let tags = source.split_inclusive("%}").map(|piece| match piece.rsplit_once("{%") {
        Some((before, tag))
            if ["generation", "endgeneration"].contains(&tag.trim_matches(['-', '+', ' ', '%', '}'])) =>
        {
            format!("{before}{{%{}", tag.replace("generation", "with"))
        }
        _ => piece.to_owned(),
    });
    jinja.add_template_owned(NAME, tags.collect::<String>())?;
    Ok(jinja)
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`, which unlike Jinja's own filter escapes no HTML, and puts a space after `,` and `:`.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Rendered<String> {
    let indent: Option<usize> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("`ensure_ascii` is not supported"));
    }
    options.assert_all_used()?;
    let (mut bytes, spaces) = (Vec::new(), " ".repeat(indent.unwrap_or(0).min(64)));
    value
        .serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(spaces.as_bytes())))
        .map_err(invalid)?;
    let text = String::from_utf8(bytes).map_err(invalid)?;
    // A line break inside a string is escaped, so these are all the formatter's.
    Ok(if indent.is_some() { text } else { text.replace(",\n", ", ").replace('\n', "") })
}
