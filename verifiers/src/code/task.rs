//! Reads a task from a row, in the layouts that the public sets use.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::extract::defines;
use crate::sandbox::MAX_MESSAGE;

type Columns = Map<String, Value>;

#[derive(Debug, Hash)]
pub(super) enum Tests {
    Python(PythonTests),
    /// Pairs of standard input and the expected standard output.
    Stdio(Vec<(String, String)>),
}

/// Python that calls the candidate and asserts things of the results.
#[derive(Debug, Default, Hash)]
pub(super) struct PythonTests {
    /// The function to write.
    pub entry: String,
    /// The start of the program, up to the function's body. Empty outside HumanEval's layout.
    pub stub: String,
    pub setup: String,
    pub sources: Vec<String>,
    /// Whether `sources` were made here from data, and so cannot be at fault and are no example to show.
    pub generated: bool,
}

impl PythonTests {
    /// The stub as a valid program, even if it ends at the function's signature.
    pub fn runnable_stub(&self) -> String {
        if self.stub.ends_with(":\n") { format!("{}    pass\n", self.stub) } else { self.stub.clone() }
    }
}

#[derive(Debug, Hash)]
pub(super) struct Task {
    pub tests: Tests,
    /// The reference solution, as a whole program.
    pub reference: Option<String>,
}

impl Task {
    pub fn read(columns: &Columns) -> Result<Self, String> {
        let reference = reference(columns);
        if let Some(sources) = texts(columns, "test_list")? {
            let tests = mbpp(columns, sources, reference.as_deref().unwrap_or_default())?;
            return Ok(Self { tests: Tests::Python(tests), reference });
        }
        if let Some(tests) = data_cases(columns)? {
            return Ok(Self { tests, reference });
        }
        let test = text(columns, "test").ok_or(
            "the row has no tests: it needs `test_list`, or `test` with `entry_point`, or `inputs` with `outputs`, or \
             `input_output`, or `tests`",
        )?;
        let entry = entry_point(columns, "entry_point")?.ok_or("the row has `test` but no `entry_point` column")?;
        let prompt = text(columns, "prompt").ok_or("the row has `test` but no `prompt` column")?;
        let (stub, reference) = if defines(&prompt, &entry) {
            let stub = format!("{}\n", prompt.trim_end());
            let reference = reference.map(|body| if defines(&body, &entry) { body } else { format!("{stub}{body}") });
            (stub, reference)
        } else {
            (String::new(), reference)
        };
        let tests = PythonTests { entry, stub, sources: vec![test], ..PythonTests::default() };
        Ok(Self { tests: Tests::Python(tests), reference })
    }

    pub fn python(&self) -> Option<&PythonTests> {
        match &self.tests {
            Tests::Python(tests) => Some(tests),
            Tests::Stdio(_) => None,
        }
    }

    pub fn question(&self, columns: &Columns) -> Result<String, String> {
        const REPLY: &str = "Reply with the code in a ```python block.";
        let names = ["prompt", "text", "question", "problem", "description"];
        let statement = names.iter().find_map(|name| text(columns, name));
        let statement = statement.ok_or("the row has no `prompt`, `text`, `question` or `problem` column with text")?;
        let mut statement = statement.trim().to_owned();
        if let Some(starter) = text(columns, "starter_code") {
            statement += &format!("\n\nStart from this:\n\n```python\n{}\n```", starter.trim());
        }
        Ok(match self.python() {
            None => format!(
                "{statement}\n\nWrite a Python program that reads standard input and prints to standard output. {REPLY}"
            ),
            Some(PythonTests { entry, stub, .. }) if !stub.is_empty() => {
                format!("Complete the Python function `{entry}`.\n\n```python\n{}\n```\n\n{REPLY}", stub.trim())
            }
            // One test shows the arguments. The others stay hidden, or copying their answers would pass.
            Some(PythonTests { entry, sources, generated: false, .. }) if sources.len() > 1 => format!(
                "{statement}\n\nName the Python function `{entry}`. It must pass tests such as this one:\n\n{}\n\n{REPLY}",
                sources[0]
            ),
            Some(PythonTests { entry, .. }) => format!("{statement}\n\nName the Python function `{entry}`. {REPLY}"),
        })
    }
}

fn mbpp(columns: &Columns, sources: Vec<String>, reference: &str) -> Result<PythonTests, String> {
    let sources: Vec<_> = sources.iter().map(|source| source.trim().to_owned()).collect();
    if sources.is_empty() {
        return Err("`test_list` is empty".into());
    }
    let mut setup = texts(columns, "test_imports")?.unwrap_or_default();
    setup.extend(text(columns, "test_setup_code"));
    let setup = setup.join("\n");
    let entry =
        entry_point(columns, "entry_point")?.or_else(|| called_function(&sources.join("\n"), &setup, reference));
    let entry = entry.ok_or("`test_list` calls no function; name the one to write in an `entry_point` column")?;
    Ok(PythonTests { entry, setup, sources, ..PythonTests::default() })
}

/// The function under test, among all that the tests call: `f` in `assert set(f(1)) == set([2])`.
fn called_function(tests: &str, setup: &str, reference: &str) -> Option<String> {
    const NOT_THE_TASK: &str = "abs all any ascii bin bool bytearray bytes callable chr complex dict dir divmod \
        enumerate eval exec filter float format frozenset getattr hasattr hash hex id int isinstance issubclass iter \
        len list map max min next object oct ord pow print range repr reversed round set slice sorted str sum tuple \
        type vars zip Counter Decimal Fraction OrderedDict deepcopy defaultdict deque isclose";
    const KEYWORDS: &str = "and assert elif else except for if in is lambda not or return while with";
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*|\bmap\((\w+),|(\.?\w+)[ \t]*\("#)
            .expect("the pattern is valid")
    });
    let among = |words: &str, name: &str| words.split(|c: char| !is_name_char(c)).any(|word| word == name);
    let imports =
        setup.lines().chain(tests.lines()).filter(|line| line.starts_with("from ")).collect::<Vec<_>>().join(" ");
    let called = CALL.captures_iter(tests).filter_map(|call| call.get(1).or(call.get(2)));
    let called = called.filter(|call| !call.as_str().starts_with('.') && !among(KEYWORDS, call.as_str()));
    let best = called.min_by_key(|call| {
        let name = call.as_str();
        let given = among(&imports, name) || defines(setup, name) || defines(tests, name);
        let asserted = tests[..call.start()].rsplit('\n').next().is_some_and(|before| before.contains("assert"));
        (given, !defines(reference, name), among(NOT_THE_TASK, name), !asserted)
    });
    best.map(|call| call.as_str().to_owned())
}

/// Cases that are data: two lists, the same inside `input_output` (APPS, TACO), or a list of pairs.
fn data_cases(columns: &Columns) -> Result<Option<Tests>, String> {
    let (inputs, outputs) = if let Some(table) = json(columns, "input_output")? {
        let Value::Object(table) = table else { return Err("`input_output` must hold `inputs` and `outputs`".into()) };
        let (inputs, outputs) = two_lists(&table)?.ok_or("`input_output` has no `inputs`")?;
        if let Some(entry) = entry_point(&table, "fn_name")? {
            // The text as published, since integers past 64 bits do not survive a `Value`.
            let table = text(columns, "input_output").unwrap_or_else(|| Value::Object(table).to_string());
            return Ok(Some(Tests::Python(calls(entry, &table, inputs.len()))));
        }
        (inputs, outputs)
    } else if let Some(lists) = two_lists(columns)? {
        lists
    } else if let Some(pairs) = list(columns, "tests")? {
        let side = |name| {
            let values = pairs.iter().map(|pair| pair.get(name).cloned()).collect::<Option<Vec<_>>>();
            values.filter(|values| !values.is_empty()).ok_or(format!("`tests` must list cases, each with an `{name}`"))
        };
        (side("input")?, side("output")?)
    } else {
        return Ok(None);
    };
    let cases = inputs.iter().zip(&outputs).enumerate().map(|(index, (input, output))| {
        let case = stream(input).zip(stream(output));
        let case = case.ok_or(format!("case {} must have text, or a list of lines, as input and output", index + 1))?;
        if case.0.len().max(case.1.len()) > MAX_MESSAGE {
            return Err(format!("case {} is larger than the limit of {} MiB", index + 1, MAX_MESSAGE >> 20));
        }
        Ok(case)
    });
    cases.collect::<Result<_, _>>().map(|cases| Some(Tests::Stdio(cases)))
}

type Lists = (Vec<Value>, Vec<Value>);

fn two_lists(columns: &Columns) -> Result<Option<Lists>, String> {
    match (list(columns, "inputs")?, list(columns, "outputs")?) {
        (None, None) => Ok(None),
        (Some(_), None) => Err("the row has `inputs` but no `outputs`".into()),
        (None, Some(_)) => Err("the row has `outputs` but no `inputs`".into()),
        (Some(inputs), Some(outputs)) if inputs.len() != outputs.len() || inputs.is_empty() => Err(format!(
            "the row has {} `inputs` and {} `outputs`, but needs as many of each, and at least one",
            inputs.len(),
            outputs.len()
        )),
        (inputs, outputs) => Ok(inputs.zip(outputs)),
    }
}

/// Tests for cases that are the arguments and results of calls.
fn calls(entry: String, table: &str, count: usize) -> PythonTests {
    // A JSON string is also a Python string.
    let setup = format!("TABLE = {}\n{}", Value::from(table), include_str!("rlvr_calls.py"));
    let sources = (1..=count).map(|number| format!("assert passes_case({entry}, {number}, TABLE)")).collect();
    PythonTests { entry, setup, sources, generated: true, stub: String::new() }
}

fn stream(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.replace("\r\n", "\n")),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(lines) => Some(lines.iter().map(stream).collect::<Option<Vec<_>>>()?.join("\n") + "\n"),
        _ => None,
    }
}

fn reference(columns: &Columns) -> Option<String> {
    let single = ["canonical_solution", "code", "solution"].iter().find_map(|name| text(columns, name));
    single.or_else(|| texts(columns, "solutions").ok()??.into_iter().next())
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn entry_point(columns: &Columns, name: &str) -> Result<Option<String>, String> {
    match text(columns, name).map(|entry| entry.trim().to_owned()) {
        Some(entry) if !entry.chars().all(is_name_char) => Err(format!("`{name}` is {entry:?}, not a function's name")),
        entry => Ok(entry),
    }
}

/// A column's text. A blank one counts as missing, since CSV cannot tell them apart.
fn text(columns: &Columns, name: &str) -> Option<String> {
    let text = columns.get(name)?.as_str().filter(|text| !text.trim().is_empty())?;
    Some(text.replace("\r\n", "\n"))
}

/// A structured column, which CSV and some public sets hold as JSON in a string.
fn json(columns: &Columns, name: &str) -> Result<Option<Value>, String> {
    match text(columns, name) {
        Some(text) => serde_json::from_str(&text).map_err(|error| {
            format!("`{name}` is text that is not JSON ({error}); save it with `json.dumps`, not as Python prints it")
        }),
        None => Ok(columns.get(name).filter(|value| !value.is_null() && !value.is_string()).cloned()),
    }
}

fn list(columns: &Columns, name: &str) -> Result<Option<Vec<Value>>, String> {
    match json(columns, name)? {
        None => Ok(None),
        Some(Value::Array(items)) => Ok(Some(items)),
        Some(_) => Err(format!("`{name}` must be a list")),
    }
}

fn texts(columns: &Columns, name: &str) -> Result<Option<Vec<String>>, String> {
    let text = |item: &Value| Some(item.as_str()?.replace("\r\n", "\n"));
    let texts = |items: Vec<Value>| items.iter().map(text).collect::<Option<_>>();
    list(columns, name)?.map(|items| texts(items).ok_or(format!("`{name}` must be a list of strings"))).transpose()
}
