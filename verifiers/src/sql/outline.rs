//! What a gold query compares, read from its tokens. It only steers the choice of variants, so a wrong guess costs
//! nothing but a variant.

use std::collections::BTreeSet;

use super::text::tokens;

/// Names are in lower case.
#[derive(Default)]
pub(super) struct Outline {
    /// Every word, and the text of every literal.
    pub words: BTreeSet<String>,
    pub literals: Vec<String>,
    /// Each literal of a condition, with the column that it is compared with.
    pub bounds: Vec<Bound>,
    /// The columns beside a `<` or `>` that has no literal.
    pub unequal: Vec<Vec<String>>,
    /// The numbers that a count is compared with.
    pub counts: Vec<usize>,
    /// Columns that it takes to hold the same values as another.
    pub joined: BTreeSet<String>,
}

pub(super) struct Bound {
    pub column: String,
    pub literal: String,
    /// As against a test of equality.
    pub is_ordered: bool,
}

#[derive(PartialEq)]
enum Token {
    Column(String),
    Literal(String),
    Other(String),
}

const CLAUSES: [&str; 18] = [
    "select",
    "from",
    "join",
    "on",
    "where",
    "and",
    "or",
    "group",
    "having",
    "order",
    "limit",
    "when",
    "then",
    "else",
    "end",
    "union",
    "intersect",
    "except",
];
const RELATIONS: [&str; 7] = ["=", "<", ">", "between", "in", "like", "is"];

impl Token {
    fn is(&self, words: &[&str]) -> bool {
        matches!(self, Self::Other(word) if words.contains(&word.as_str()))
    }

    fn column(&self) -> Option<&String> {
        if let Self::Column(name) = self { Some(name) } else { None }
    }

    fn literal(&self) -> Option<&String> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }
}

fn read(query: &str, is_column: impl Fn(&str) -> bool) -> Vec<Token> {
    let found: Vec<_> = tokens(query).map(|token| token.as_str()).collect();
    let mut read = Vec::new();
    for (at, &text) in found.iter().enumerate() {
        let is_quoted = text.len() > 1 && text.starts_with(['\'', '"', '`', '[']);
        let inner = if is_quoted { &text[1..text.len() - 1] } else { text };
        let (word, next) = (inner.to_ascii_lowercase(), found.get(at + 1).copied());
        let token = if text.starts_with(|c: char| c.is_ascii_digit()) {
            if let [.., Token::Literal(whole), point] = &mut read[..]
                && Token::is(point, &["."])
            {
                *whole += &format!(".{text}");
                read.pop();
                continue;
            }
            let is_sign = matches!(&read[..], [.., Token::Other(before), minus] if minus.is(&["-"]) && before != ")");
            Token::Literal(if is_sign { format!("-{text}") } else { word })
        } else if !text.starts_with('\'') && is_column(&word) && !matches!(next, Some("." | "(")) {
            Token::Column(word)
        } else if text.starts_with(['\'', '"']) && next != Some(".") {
            // SQLite takes a text in double quotes that names no column for a literal, and Spider relies on it.
            Token::Literal(inner.replace("''", "'"))
        } else {
            Token::Other(word)
        };
        read.push(token);
    }
    read
}

impl Outline {
    pub fn of(query: &str, is_column: impl Fn(&str) -> bool) -> Self {
        let (tokens, mut outline) = (read(query, is_column), Self::default());
        let word = |(Token::Column(text) | Token::Literal(text) | Token::Other(text)): &Token| text.to_lowercase();
        outline.words = tokens.iter().map(word).collect();
        outline.literals = tokens.iter().filter_map(Token::literal).cloned().collect();
        for at in (0..tokens.len()).filter(|&at| tokens[at].is(&RELATIONS) && at > 0 && !tokens[at - 1].is(&RELATIONS))
        {
            let left = tokens[..at].rsplit(|token| token.is(&CLAUSES)).next().unwrap_or_default();
            let mut parts = tokens[at + 1..].split(|token| token.is(&CLAUSES));
            let mut right: Vec<_> = parts.next().into_iter().flatten().collect();
            // The upper bound, or what a subquery selects.
            if tokens[at].is(&["between"]) || tokens.get(at + 1 + right.len()).is_some_and(|it| it.is(&["select"])) {
                right.extend(parts.next().into_iter().flatten());
            }
            let is_ordered =
                tokens[at].is(&["<", ">", "between"]) && !tokens.get(at + 1).is_some_and(|it| it.is(&[">"]));
            outline.note(left, &right, is_ordered);
        }
        outline
    }

    fn note(&mut self, left: &[Token], right: &[&Token], is_ordered: bool) {
        let sides = [left.iter().rev().find_map(Token::column), right.iter().find_map(|token| token.column())];
        let literals = left.last().into_iter().chain(right.iter().copied()).filter_map(Token::literal);
        let columns: Vec<_> = sides.into_iter().flatten().cloned().collect();
        if columns.is_empty() || left.iter().any(|token| token.is(&["count"])) {
            // An alias in HAVING most often stands for a count.
            self.counts.extend(literals.filter_map(|literal| literal.parse::<usize>().ok()));
        } else if let [column] = &columns[..] {
            let bound = |literal: &String| Bound { column: column.clone(), literal: literal.clone(), is_ordered };
            self.bounds.extend(literals.map(bound));
        } else if is_ordered {
            self.unequal.push(columns);
        } else if !right.iter().any(|token| token.is(&["min", "max", "avg"])) && columns[0] != columns[1] {
            self.joined.extend(columns);
        }
    }
}
