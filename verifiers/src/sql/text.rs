//! What is read from, or changed in, the text of SQL before SQLite sees it.

use std::sync::LazyLock;

use regex::{Match, Regex};

/// The moment at which the clock stands.
const NOW: &str = "2025-01-01 00:00:00";

const CLOCKS: [&str; 7] = ["date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"];
/// These take the product of their arguments' lengths in one step, during which no limit is looked at.
const TRIMS: [&str; 4] = ["trim", "ltrim", "rtrim", "unhex"];

/// SQLite's tokens without its comments. A doubled quote gives two tokens, which changes nothing here.
pub(super) fn tokens(sql: &str) -> impl Iterator<Item = Match<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]"#;
        Regex::new(&format!(r"--[^\n]*|/\*(?s:.*?)(?:\*/|\z)|{quoted}|[:@]?[0-9A-Za-z_$[^\x00-\x7f]]+|[!-~]"))
            .expect("the pattern is valid")
    });
    TOKEN.find_iter(sql).filter(|token| !token.as_str().starts_with("--") && !token.as_str().starts_with("/*"))
}

/// A table's or column's name as SQL.
pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Whether the statement itself, and not only a subquery or window in it, has an ORDER BY.
pub(super) fn orders_rows(sql: &str) -> bool {
    let mut depth = 0;
    tokens(sql).any(|token| {
        depth += i32::from(token.as_str() == "(") - i32::from(token.as_str() == ")");
        depth == 0 && token.as_str().eq_ignore_ascii_case("order")
    })
}

/// The same query, whose ties are broken by its `width` columns, sorted in this `way`. So are those that a subquery's
/// LIMIT cuts, by its first column.
pub(super) fn break_ties(sql: &str, width: usize, way: &str) -> String {
    let by = |width| (1..=width).map(|column| format!(", {column} {way} ")).collect::<String>();
    // For each open bracket, whether an ORDER BY has begun in it.
    let (mut out, mut copied, mut is_ordering) = (String::new(), 0, vec![false]);
    for token in tokens(sql).take_while(|token| token.as_str() != ";") {
        let (word, depth) = (token.as_str().to_ascii_lowercase(), is_ordering.len() - 1);
        match word.as_str() {
            "(" => is_ordering.push(false),
            ")" if depth > 0 => is_ordering.truncate(depth),
            "order" => is_ordering[depth] = true,
            "limit" if std::mem::take(&mut is_ordering[depth]) => out += &by(if depth == 0 { width } else { 1 }),
            _ => {}
        }
        out += &sql[copied..token.end()];
        copied = token.end();
    }
    out + &by(if is_ordering[0] { width } else { 0 })
}

/// Which arguments of the date functions [`stop_clock`] guards.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    /// Any expression may come out as `'now'`.
    All,
    /// In a schema `time (a, b)` may be a table and `datetime(6)` a type, so only quoted text is touched.
    Literals,
    /// Only `CURRENT_DATE` and its like change, so expressions keep their text.
    Nothing,
}

/// A guarded function whose closing bracket is still to come.
struct Call {
    name: &'static str,
    arguments: usize,
    /// What closes the guard around the current argument.
    suffix: String,
}

impl Call {
    fn first_moment(&self) -> usize {
        usize::from(self.name == "strftime" || TRIMS.contains(&self.name))
    }

    /// The text before and after the next argument. Moments and modifiers are read in any case, and as text.
    fn guard(&self) -> (&'static str, String) {
        if self.arguments < self.first_moment() {
            ("", String::new())
        } else if TRIMS.contains(&self.name) {
            ("substr(", ",1,256)".to_owned())
        } else if self.arguments == self.first_moment() || self.name == "timediff" {
            ("replace(replace(upper(", format!("),'NOW','{NOW}'),'SUBSEC','')"))
        } else {
            ("replace(replace(lower(", "),'localtime','+0 days'),'utc','+0 days')".to_owned())
        }
    }
}

/// The same SQL, for a machine in UTC whose clock stands at [`NOW`]. SQLite has no setting for either, and an
/// observation that held the real time could not be replayed. The characters to trim are also cut to 256.
pub(super) fn stop_clock(sql: &str, guard: Guard) -> String {
    let (mut out, mut copied) = (String::new(), 0);
    let mut open: Vec<Option<Call>> = Vec::new();
    let (mut last, mut before_last) = ("", "");
    for token in tokens(sql) {
        let text = token.as_str();
        out += &sql[copied..token.start()];
        copied = token.end();
        if let Some(Some(call)) = open.last_mut() {
            if matches!(text, "," | ")") {
                out += &std::mem::take(&mut call.suffix);
                if text == ")" && call.arguments == call.first_moment() && CLOCKS.contains(&call.name) {
                    out += &format!("{}'{NOW}'", if call.arguments > 0 { "," } else { "" });
                }
            } else if matches!(last, "," | "(") {
                if guard == Guard::All || guard == Guard::Literals && text.starts_with('\'') {
                    let (prefix, suffix) = call.guard();
                    out += prefix;
                    call.suffix = suffix;
                }
                call.arguments += 1;
            }
        }
        match text {
            "(" => {
                let name = last.trim_matches(['"', '`', '[', ']', '\u{feff}']);
                let is_table = ["into", "with", "recursive"].iter().any(|word| word.eq_ignore_ascii_case(before_last));
                let name = CLOCKS.into_iter().chain(TRIMS).find(|it| it.eq_ignore_ascii_case(name) && !is_table);
                open.push(name.map(|name| Call { name, arguments: 0, suffix: String::new() }));
            }
            ")" => drop(open.pop()),
            _ => {}
        }
        let keywords = [("current_timestamp", NOW), ("current_date", &NOW[..10]), ("current_time", &NOW[11..])];
        match keywords.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(text)) {
            Some((_, value)) => out += &format!("'{value}'"),
            None => out += text,
        }
        (last, before_last) = (text, last);
    }
    out + &sql[copied..]
}
