//! Cuts a reply into words, formulas, punctuation and marked answers, in one pass.

use super::AnswerFormat;
use super::lexer::{function, split_group, split_while};
use super::words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    /// A whole formula, with or without delimiters.
    Math,
    Comma,
    Colon,
    /// The end of a sentence or a line.
    Stop,
    /// What a box, `####` or a tag holds.
    Marked(AnswerFormat),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Piece<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

impl Piece<'_> {
    pub fn is(&self, words: &[&str]) -> bool {
        self.kind == Kind::Word && words.iter().any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

#[derive(Debug, Default)]
pub(super) struct Prose<'a> {
    pub pieces: Vec<Piece<'a>>,
    /// The formats in which something is marked.
    pub formats: Vec<AnswerFormat>,
    /// A box or tag was opened and never closed.
    pub cut_off: bool,
    /// Closing delimiters known not to lie ahead, which keeps the pass linear.
    absent: Vec<&'static str>,
}

const OPERATORS: &str = "+-*/^_=<>±∓×÷·⋅−–≤≥≠≈∈∪&⁄→";

fn is_box(text: &str) -> Option<&str> {
    text.strip_prefix("\\boxed").or_else(|| text.strip_prefix("\\fbox"))
}

fn has_box(text: &str) -> bool {
    text.contains("\\boxed") || text.contains("\\fbox")
}

fn letters(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_alphabetic()).unwrap_or(text.len()))
}

fn starts_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// Names that are not also English words.
fn is_math_word(word: &str) -> bool {
    matches!(word, "pi" | "infinity" | "sqrt" | "cbrt" | "ln" | "exp" | "sin" | "cos" | "tan" | "cot" | "csc")
        || matches!(word, "arcsin" | "arccos" | "arctan" | "sinh" | "cosh" | "tanh")
}

/// Whether an operator comes next, which makes a `!` a factorial rather than an exclamation.
fn continues_formula(text: &str) -> bool {
    let next = text.trim_start_matches(' ');
    next.starts_with(|c| OPERATORS.contains(c) || c == '\\') && !next.starts_with(['<', '*']) || next.starts_with("* ")
}

/// Whether a formula can start here, other than with a letter.
fn starts_math(text: &str) -> bool {
    let mut chars = text.chars();
    match chars.next() {
        Some('.') => starts_digit(chars.as_str()),
        Some('\\') => chars.next().is_some_and(|c| c.is_ascii_alphabetic() || c == '{' || c == '$'),
        Some(c @ ('(' | '[' | '{' | '|' | '$' | '-' | '−' | '–' | '+')) => {
            let rest = chars.as_str();
            let word = letters(rest).0;
            c != '$' && (word.len() == 1 || is_math_word(word) || rest.starts_with(['(', '-', '−', '$']))
                || !rest.starts_with(['(', '[', '{', '|', '$', '-', '−', '–', '+']) && starts_math(rest)
        }
        Some(c) => c.is_numeric() || "√∛π∞±∅⌊⌈⟨€£".contains(c),
        None => false,
    }
}

/// Whether a `$` that is followed by `inner`, another `$` and `after` opens a formula rather than a price.
fn opens_math(inner: &str, after: &str) -> bool {
    let price = inner.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '<' || c == '.');
    let wordy = || inner.split(' ').skip(1).any(|word| letters(word).0.len() > 1 && words::is_word(letters(word).0));
    let second_price = starts_digit(after) || after.starts_with("<<") || inner.ends_with(' ') && starts_digit(inner);
    !(inner.contains("\n\n") || price && second_price && !has_box(inner) || !inner.contains('\\') && wordy())
}

/// `#### Step 1` and `#### 2. Add them` are Markdown headings when more text follows.
fn is_heading(line: &str, after: &str) -> bool {
    let line = line.trim_start_matches(['*', ' ']);
    let title = split_while(line, |c| c.is_ascii_digit()).1.strip_prefix(['.', ')', ':']).unwrap_or(line);
    let word = letters(title.trim_start_matches(['*', ' '])).0;
    word.len() > 1 && !is_math_word(word) && !after.trim_start().is_empty()
}

/// The length of the undelimited formula at the start of `text`. It crosses a space only beside an operator.
fn formula_length(text: &str) -> usize {
    let (mut rest, mut depth, mut expects) = (text, 0_usize, true);
    let (mut end, mut is_decimal) = (0, false);
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let command = if c == '\\' { letters(after).0 } else { "" };
        rest = match c {
            '\n' => break,
            ' ' => {
                let next = after.trim_start_matches(' ');
                let (word, beyond) = letters(next);
                let times = matches!(word, "x" | "X") && starts_math(beyond.trim_start());
                let operator = next.starts_with(|c| OPERATORS.contains(c)) && !next.starts_with("**");
                let factor = next.starts_with(['\\', '√', 'π', '%', '°', '½']) || is_math_word(word);
                let fraction = starts_digit(next) && split_while(next, |c| c.is_ascii_digit()).1.starts_with('/');
                let operand = word.len() == 1 || is_math_word(word) || word.is_empty();
                if !((expects || depth > 0) && operand || times || operator || factor || fraction) {
                    break;
                }
                (rest, expects) = (if times { beyond } else { next }, expects || times);
                continue;
            }
            // A calculator note, as in `2 * 9 = <<2*9=18>>18`.
            '<' if after.starts_with('<') => match after.bytes().take(120).position(|byte| byte == b'>') {
                Some(at) => {
                    rest = after[at..].trim_start_matches('>');
                    continue;
                }
                None => break,
            },
            '<' if after.starts_with(['/', '|']) || letters(after).0.len() > 2 => break,
            '*' if after.starts_with('*') => match expects {
                true => &after[1..],
                false if starts_digit(&after[1..]) || after[1..].starts_with('(') => &after[1..],
                false => break,
            },
            '\\' if is_box(rest).is_some() || after.starts_with(['(', ')', '[', ']', '\\']) => break,
            '\\' if command.starts_with("text") || matches!(command, "mbox" | "quad" | "qquad" | "end") => break,
            '\\' if command.is_empty() => after.get(1..).unwrap_or(after),
            '\\' => &after[command.len()..],
            '(' | '[' | '{' => {
                depth += 1;
                after
            }
            ')' | ']' | '}' if depth == 0 => break,
            ')' | ']' | '}' => {
                depth -= 1;
                after
            }
            ',' | ';' if depth > 0 => after,
            ',' if after.starts_with("\\!") => after[2..].trim_start_matches(' '),
            '.' | ',' | ':' if starts_digit(after) || c == '.' && after.starts_with("\\overline") => {
                is_decimal |= c == '.';
                after
            }
            '.' if after.starts_with("..") && is_decimal => &after[2..],
            '$' if expects => after,
            // As in "a 5-year plan" and "$5/day".
            '-' | '/' if !expects && letters(after).0.len() > 2 && !is_math_word(letters(after).0) => break,
            _ if c.is_ascii_alphabetic() => {
                let (word, beyond) = letters(rest);
                let is_word = word.len() > 2 && words::is_word(word) || matches!(word, "st" | "nd" | "rd" | "th");
                if is_word && !is_math_word(word) && !beyond.starts_with('(') {
                    break;
                }
                beyond
            }
            '!' if depth > 0 || starts_math(after) || continues_formula(after) => after,
            _ if c.is_numeric() || OPERATORS.contains(c) || "%°|√∛π∞∅⌊⌋⌈⌉⟨⟩€£θαβ⁻ⁿ".contains(c) => {
                after
            }
            _ => break,
        };
        expects = match c {
            '\\' => !matches!(command, "pi" | "circ" | "infty" | "") || after.starts_with(['$', '{']),
            _ if c.is_ascii_alphabetic() => function(letters(text[end..].trim_start()).0).is_some(),
            _ => OPERATORS.contains(c) || "([{,$√€£".contains(c),
        };
        end = text.len() - rest.len();
    }
    end
}

impl<'a> Prose<'a> {
    pub fn scan(text: &'a str) -> Self {
        let mut prose = Self { pieces: Vec::with_capacity(text.len() / 5), ..Self::default() };
        prose.run(text, false);
        prose
    }

    fn push(&mut self, kind: Kind, text: &'a str) {
        self.pieces.push(Piece { kind, text });
    }

    /// `inside` is set within a delimited formula that holds a box.
    fn run(&mut self, text: &'a str, inside: bool) {
        let mut rest = text;
        while let Some(c) = rest.chars().next() {
            let (head, after) = rest.split_at(c.len_utf8());
            let before = &text[..text.len() - rest.len()];
            let special = match c {
                ' ' => Some(after),
                '\\' => self.command(rest, inside),
                '$' if !inside && !before.ends_with(|c: char| c.is_ascii_digit()) => self.dollar(rest),
                '#' if !inside => self.hashes(rest),
                '<' => self.tag(rest),
                '^' => self.exponent(rest),
                _ if c.is_ascii_alphabetic() => self.take_word(rest, before),
                _ => None,
            };
            rest = if let Some(after) = special {
                after
            } else if (c.is_ascii_alphabetic() || starts_math(rest))
                && let length @ 1.. = formula_length(rest)
            {
                self.push(Kind::Math, &rest[..length]);
                &rest[length..]
            } else {
                match c {
                    '.' | '!' | '?' | '\n' | '。' => self.push(Kind::Stop, head),
                    ',' | ';' | '，' | '、' => self.push(Kind::Comma, head),
                    ':' | '：' => self.push(Kind::Colon, head),
                    '*' if after.starts_with(' ') && before.ends_with(' ') && !before.ends_with("  ") => {
                        self.push(Kind::Word, head)
                    }
                    _ if c.is_alphabetic() || "=≠<>≤≥/+×÷".contains(c) => self.push(Kind::Word, head),
                    _ => {}
                }
                after
            };
        }
    }

    /// Takes a word, unless the letters start a formula.
    fn take_word(&mut self, rest: &'a str, before: &str) -> Option<&'a str> {
        let (word, after) = letters(rest);
        let next = after.trim_start_matches(' ');
        let is_math = match word.len() {
            _ if before.ends_with(['\'', '’']) || after.starts_with(['\'', '’']) => false,
            1 if next.starts_with(|c| OPERATORS.contains(c) && c != '/') && !next.starts_with("**") => true,
            1 if word == "A" && after.starts_with(':') || after.starts_with(".m") || before.ends_with('.') => false,
            1 if matches!(word, "a" | "A" | "I") => word == "A" && matches!(letters(next).0, "" | "or" | "and"),
            1 => {
                let follows_math = self.pieces.last().is_some_and(|piece| piece.kind == Kind::Math);
                !(follows_math && words::unit(&word.to_ascii_lowercase()).is_some() || before.ends_with('/'))
            }
            2..=8 => after.starts_with(['^', '(', '+']) && word.len() < 5 || is_math_word(word),
            _ => false,
        };
        (!is_math).then(|| self.push(Kind::Word, word)).map(|()| after)
    }

    /// The `^2` of "inches^2" is no number of its own.
    fn exponent(&mut self, rest: &'a str) -> Option<&'a str> {
        let after = split_while(&rest[1..], |c| c.is_ascii_digit() || "{}-".contains(c)).1;
        self.push(Kind::Word, &rest[..rest.len() - after.len()]);
        Some(after)
    }

    fn closed(&mut self, text: &'a str, close: &'static str) -> Option<(&'a str, &'a str)> {
        if self.absent.contains(&close) {
            return None;
        }
        let first = char::from(close.as_bytes()[0]);
        let found = text
            .match_indices(first)
            .map(|(at, _)| at)
            .find(|&at| text[at..].starts_with(close) && (first != '$' || !text[..at].ends_with('\\')));
        self.absent.extend(found.is_none().then_some(close));
        found.map(|at| (&text[..at], &text[at + close.len()..]))
    }

    fn delimited(&mut self, inner: &'a str) {
        if has_box(inner) {
            return self.run(inner, true);
        }
        let formula = inner.trim().trim_end_matches(['.', ',']);
        if !formula.is_empty() {
            self.push(Kind::Math, formula);
        }
        match &inner.trim()[formula.len()..] {
            "" => {}
            mark => self.push(if mark == "," { Kind::Comma } else { Kind::Stop }, mark),
        }
    }

    fn dollar(&mut self, rest: &'a str) -> Option<&'a str> {
        let (inner, after) = match rest.strip_prefix("$$") {
            Some(rest) => self.closed(rest, "$$")?,
            None => self.closed(&rest[1..], "$").filter(|(inner, after)| opens_math(inner, after))?,
        };
        self.delimited(inner);
        Some(after)
    }

    fn command(&mut self, rest: &'a str, inside: bool) -> Option<&'a str> {
        if let Some(after) = is_box(rest).map(str::trim_start) {
            let (inner, after) = match after.strip_prefix('{').map(split_group) {
                Some(Some(group)) => group,
                Some(None) => return Some(self.cut()),
                None => after.split_at(if starts_math(after) { formula_length(after) } else { 0 }),
            };
            // A box around a phantom is a blank to fill.
            let hidden = inner.trim().strip_prefix("\\phantom{").and_then(split_group);
            if !matches!(hidden, Some((_, ""))) {
                self.mark(AnswerFormat::Boxed, inner);
            }
            return Some(after);
        }
        let (name, after) = letters(&rest[1..]);
        if name.starts_with("text") || matches!(name, "mbox" | "quad" | "qquad") {
            return Some(after.strip_prefix('{').unwrap_or(after));
        }
        if name == "begin" && (after.starts_with("{pmatrix}") || after.starts_with("{bmatrix}")) && !inside {
            let (_, after) = self.closed(&after["{pmatrix}".len()..], "matrix}")?;
            self.delimited(&rest[..rest.len() - after.len()]);
            return Some(after);
        }
        if name == "end" {
            return Some(split_while(after, |c| c == '{' || c == '*' || c.is_ascii_alphabetic()).1);
        }
        let close = match rest.as_bytes().get(1) {
            Some(b'(') if !inside => "\\)",
            Some(b'[') if !inside => "\\]",
            Some(b'\\' | b',' | b';' | b'!') => return Some(&rest[2..]),
            _ => return None,
        };
        let Some((inner, after)) = self.closed(&rest[2..], close) else { return Some(&rest[2..]) };
        self.delimited(inner);
        Some(after)
    }

    fn hashes(&mut self, rest: &'a str) -> Option<&'a str> {
        let rest = rest.strip_prefix("####")?.trim_start_matches('#').trim_start();
        let (line, after) = split_while(rest, |c| c != '\n' && c != '#');
        if is_heading(line, after) && !has_box(line) {
            return Some(rest);
        }
        Some(if self.mark(AnswerFormat::Hashes, line) { after } else { rest })
    }

    fn tag(&mut self, rest: &'a str) -> Option<&'a str> {
        if let Some(note) = rest.strip_prefix("<<") {
            return note.bytes().take(120).position(|byte| byte == b'>').map(|at| note[at..].trim_start_matches('>'));
        }
        let Some(rest) = rest.strip_prefix("<answer>") else {
            // Any other tag, or a control token, is skipped.
            let (name, after) = split_while(&rest[1..], |c| c.is_ascii_alphabetic() || "/|_".contains(c));
            return after.strip_prefix('>').filter(|_| !name.is_empty());
        };
        let next = rest.find("answer>").map(|at| rest.split_at(at));
        match next.map(|(inner, after)| (inner.strip_suffix("</"), after)) {
            Some((Some(inner), after)) if self.mark(AnswerFormat::Tag, inner) => Some(&after["answer>".len()..]),
            Some(_) => Some(rest),
            None => Some(self.cut()),
        }
    }

    fn cut(&mut self) -> &'a str {
        self.cut_off = true;
        ""
    }

    /// Returns false when `inner` holds a box, which is then the answer and is yet to be scanned.
    fn mark(&mut self, format: AnswerFormat, inner: &'a str) -> bool {
        // With nothing in it, or only `?` or `...`, it repeats an instruction.
        if inner
            .bytes()
            .all(|byte| byte.is_ascii_whitespace() || byte.is_ascii_punctuation() && !b"{<>=".contains(&byte))
        {
            return true;
        }
        if !self.formats.contains(&format) {
            self.formats.push(format);
        }
        let whole = format == AnswerFormat::Boxed || !has_box(inner);
        if whole {
            self.push(Kind::Marked(format), inner.trim());
        }
        whole
    }
}
