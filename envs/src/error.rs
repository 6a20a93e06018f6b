//! The one error of this crate: input that the user has to change.

/// A config, task file or reward that cannot be used. The message names the place, the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn at(place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {cause}"))
    }
}

/// The start of a user's text, quoted and escaped so that it cannot break a message or drive a terminal.
pub(crate) fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Names in backticks, with commas between them.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 30;
    let shorten = |name: S| name.as_ref().chars().take(60).collect::<String>();
    let mut names = names.into_iter().map(|name| format!("`{}`", shorten(name).escape_debug()));
    let shown = names.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    if names.next().is_some() { shown + ", ..." } else { shown }
}

/// "did you mean `x`? " where one of `known` is close to `word`, and nothing otherwise.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(word, name), name)).min();
    match nearest {
        Some((distance, name)) if distance <= 2 => format!("did you mean `{name}`? "),
        _ => String::new(),
    }
}
