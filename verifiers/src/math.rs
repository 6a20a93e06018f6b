//! Grades the final answer of a response against a gold answer.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::reasoning::after_reasoning;
use crate::{Attempt, Subject, Verdict, Verifier};

/// How a response must mark its final answer. Anything but `Any` is the strict mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerFormat {
    #[default]
    Any,
    Boxed,
    Hashes,
    Tag,
}

impl AnswerFormat {
    /// Whether the response states an answer in this format, right or wrong.
    pub fn is_followed_by(&self, response: &str) -> bool {
        self.marked(response).is_some()
    }

    fn marked(self, response: &str) -> Option<&str> {
        let reply = after_reasoning(response)?;
        let text = match self {
            Self::Any => reply,
            Self::Boxed => reply.rsplit_once("\\boxed{")?.1.rsplit_once('}')?.0,
            Self::Hashes => reply.rsplit_once("####")?.1.lines().next()?,
            Self::Tag => reply.rsplit_once("<answer>")?.1.split_once("</answer>")?.0,
        };
        (!text.trim().is_empty()).then_some(text)
    }

    fn state(self, answer: &str) -> String {
        match self {
            Self::Any | Self::Boxed => format!("\\boxed{{{answer}}}"),
            Self::Hashes => format!("#### {answer}"),
            Self::Tag => format!("<answer>{answer}</answer>"),
        }
    }
}

fn last_number(text: &str) -> Option<String> {
    let mut words = text.rsplit(|c: char| !c.is_ascii_digit() && !"-.,".contains(c));
    words.find(|word| word.contains(|c: char| c.is_ascii_digit())).map(|w| w.replace(',', "").trim_matches('.').into())
}

fn gold(columns: &Map<String, Value>) -> Option<String> {
    match columns.get("answer")? {
        Value::String(text) => last_number(text),
        other => last_number(&other.to_string()),
    }
}

/// Compares a response's final answer with the task's `answer` column.
#[derive(Clone, Copy, Debug, Default)]
pub struct MathVerifier {
    format: AnswerFormat,
}

impl MathVerifier {
    pub fn new(format: AnswerFormat) -> Self {
        Self { format }
    }

    /// A response that states the gold answer in the demanded format; `None` when the gold is unusable.
    pub fn oracle(&self, columns: &Map<String, Value>) -> Option<String> {
        gold(columns).map(|answer| self.format.state(&answer))
    }
}

impl Verifier for MathVerifier {
    fn verify(&self, subject: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict> {
        let Some(gold) = gold(subject.columns) else {
            return vec![Verdict::ungradable("the task has no usable `answer`"); attempts.len()];
        };
        let grade = |attempt: &Attempt| match self.format.marked(&attempt.response).and_then(last_number) {
            Some(answer) => Verdict::binary(answer == gold, format!("answered {answer}")),
            None => Verdict::binary(false, "no answer"),
        };
        attempts.iter().map(grade).collect()
    }
}

/// Checks that an expression reaches `target` and uses each of `numbers` once.
#[derive(Clone, Copy, Debug, Default)]
pub struct CountdownVerifier {
    format: AnswerFormat,
}

impl CountdownVerifier {
    pub fn new(format: AnswerFormat) -> Self {
        Self { format }
    }
}

impl Verifier for CountdownVerifier {
    fn verify(&self, _: Subject<'_>, attempts: &[Attempt]) -> Vec<Verdict> {
        vec![Verdict::ungradable(format!("Countdown ({:?}) needs the expression parser", self.format)); attempts.len()]
    }
}
