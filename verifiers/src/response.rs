//! What a model wrote in one turn, parted once into its reasoning and its reply.

use std::fmt;
use std::ops::{Deref, Range};

/// The opening and closing marks that model families and common prompts put around reasoning.
const MARKS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("[THINK]", "[/THINK]"),
];

/// A place where a text opens or closes a reasoning block.
pub struct ReasoningMark {
    pub at: Range<usize>,
    pub opens: bool,
    /// What closes such a block.
    pub closer: &'static str,
}

impl ReasoningMark {
    pub fn all(text: &str) -> impl DoubleEndedIterator<Item = Self> {
        let starts = text.bytes().enumerate().filter(|(_, byte)| matches!(byte, b'<' | b'['));
        starts.filter_map(|(start, _)| {
            MARKS.iter().find_map(|&(opener, closer)| {
                let mark = [opener, closer].into_iter().find(|mark| text[start..].starts_with(mark))?;
                Some(Self { at: start..start + mark.len(), opens: mark == opener, closer })
            })
        })
    }

    /// The opening mark that a prompt ends in, where its chat template starts the reasoning for the model.
    pub fn left_open(prompt: &str) -> Option<Self> {
        Self::all(prompt).next_back().filter(|mark| mark.opens && prompt[mark.at.end..].trim().is_empty())
    }
}

/// The text of a turn without its calls. As a `str` it is the whole text, reasoning and marks included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    text: String,
    /// So many bytes of it are the chat template's.
    opener: usize,
    /// Where the reply starts, unless a block is still open.
    reply: Option<usize>,
}

impl Response {
    /// For a parser that knows more than the marks say.
    pub fn with_reply_at(text: String, reply: Option<usize>) -> Self {
        Self { text, opener: 0, reply }
    }

    /// From the two fields in which APIs and data sets keep them. With no reply the reasoning was cut off.
    pub fn joined(reasoning: &str, reply: Option<&str>) -> Self {
        match (reasoning.trim(), reply) {
            ("", reply) => reply.unwrap_or_default().into(),
            (reasoning, None) => format!("<think>\n{reasoning}").into(),
            (reasoning, Some(reply)) => format!("<think>\n{reasoning}\n</think>\n\n{}", reply.trim_start()).into(),
        }
    }

    /// Says that the text's first `bytes` were in the prompt.
    pub fn opened_by_template(self, bytes: usize) -> Self {
        Self { opener: bytes, ..self }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The mark that the chat template wrote, if any.
    pub fn opener(&self) -> &str {
        &self.text[..self.opener]
    }

    /// Without the mark that the chat template wrote.
    pub fn sampled(&self) -> &str {
        &self.text[self.opener..]
    }

    /// The text after the last reasoning block, or `None` when a block is still open and so nothing was answered.
    pub fn reply(&self) -> Option<&str> {
        self.reply.map(|start| &self.text[start..])
    }

    /// The reply as a reader gets it: an open block leaves nothing, and the white space after a closed one belongs to it.
    pub fn visible(&self) -> &str {
        match self.reply {
            Some(0) => &self.text,
            _ => self.reply().unwrap_or_default().trim_start(),
        }
    }

    /// All that comes before the reply, without the marks and the white space around it.
    pub fn reasoning(&self) -> &str {
        let block = self.text[..self.reply.unwrap_or(self.text.len())].trim();
        let start = ReasoningMark::all(block).next().filter(|mark| mark.opens && mark.at.start == 0);
        let end = ReasoningMark::all(block).next_back().filter(|_| self.reply.is_some());
        block[start.map_or(0, |mark| mark.at.end)..end.map_or(block.len(), |mark| mark.at.start)].trim()
    }
}

/// A closing mark counts without its opening one, which may have been in a prompt that is not at hand.
impl From<String> for Response {
    fn from(text: String) -> Self {
        let reply = ReasoningMark::all(&text).next_back().map_or(Some(0), |mark| (!mark.opens).then_some(mark.at.end));
        Self::with_reply_at(text, reply)
    }
}

impl From<&str> for Response {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Response {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl Default for Response {
    fn default() -> Self {
        String::new().into()
    }
}

impl Deref for Response {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reply_is_what_follows_the_reasoning() {
        for (text, reasoning, reply) in [
            ("4", "", Some("4")),
            ("<think>\n3\n</think>\n4", "3", Some("\n4")),
            ("3</think>4", "3", Some("4")),
            ("<think></think>4", "", Some("4")),
            ("<think>2</think>3<reasoning>5</reasoning>4", "2</think>3<reasoning>5", Some("4")),
            ("<reasoning>2</reasoning>3<think>5</think>4", "2</reasoning>3<think>5", Some("4")),
            ("[THINK]3[/THINK]", "3", Some("")),
            ("<think>é", "é", None),
            ("<think>3</think>4<think>", "3</think>4<think>", None),
        ] {
            let response = Response::from(text);
            assert_eq!((response.reasoning(), response.reply()), (reasoning, reply), "{text}");
        }
    }

    #[test]
    fn only_a_mark_at_the_end_of_a_prompt_leaves_a_block_open() {
        for (prompt, closer) in [
            ("A:<think>\n", Some("</think>")),
            ("A:[THINK]", Some("[/THINK]")),
            ("A:<think>\n\n</think>\n\n", None),
            ("Use <think> tags.\nA:", None),
        ] {
            assert_eq!(ReasoningMark::left_open(prompt).map(|mark| mark.closer), closer, "{prompt}");
        }
    }
}
