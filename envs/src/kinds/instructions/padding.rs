//! Words that fill a reply and say nothing, as far as English spelling and grammar show it.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::kinds::clause::{CONDITIONS, GRAMMAR, NEGATIONS, Sentence, Words};

const LINKS: Words = Words("and but or because about every all some very too up out into than what how when");
/// No article stands before one of these.
const NOT_NOUNS: Words = Words("the a an of if which is are was were and or but with that it they my");
/// No clause goes on for so many words without an article, a pronoun or the like, and no sentence for twice as many.
const LONGEST_HEAP: usize = 8;

/// What kind of padding the reply has, if any. A sentence with a word of which `may_recur` holds may be said again.
pub(super) fn find(sentences: &[Sentence], may_recur: impl Fn(&str) -> bool) -> Option<&'static str> {
    let words_of = |sentence| -> Vec<&str> {
        let Sentence { words, .. }: &Sentence = sentence;
        words.iter().map(String::as_str).filter(|word| *word != ",").collect()
    };
    let each: Vec<_> = sentences.iter().map(words_of).collect();
    let (all, mut seen) = (each.concat(), HashSet::new());
    let is_repeated = each.iter().any(|it| it.len() > 1 && !seen.insert(it) && !it.iter().any(|word| may_recur(word)));
    let is_link = |word: &&str| [GRAMMAR, NEGATIONS, CONDITIONS, LINKS].iter().any(|list| list.has(word));
    let is_heap = |words: &Vec<&str>| words.split(is_link).any(|run| run.len() >= 2 * LONGEST_HEAP);
    let is_jumbled = |sentence: &Sentence| {
        sentence.words.windows(2).any(|pair| Words("the a an").has(&pair[0]) && NOT_NOUNS.has(&pair[1]))
            || sentence
                .clauses()
                .any(|it| it.split(|word| is_link(&word.as_str())).any(|run| run.len() >= LONGEST_HEAP))
    };
    if is_repeated || all.windows(3).any(|run| run[0] == run[1] && run[1] == run[2]) {
        Some("repeats")
    } else if all.iter().filter(|word| !is_spellable(word)).collect::<HashSet<_>>().len() > 1 {
        Some("gibberish")
    } else if each.iter().any(is_heap) || sentences.iter().any(is_jumbled) {
        Some("words that make no sentence")
    } else {
        None
    }
}

/// Whether it divides into syllables as English spells them. Short words may be abbreviations.
fn is_spellable(word: &str) -> bool {
    static SYLLABLES: LazyLock<Regex> = LazyLock::new(|| {
        let onset =
            "[b-df-hj-np-tv-z]|[bcfgps]l|[bcdfgptw]r|[cgprstw]h|s[ckmnpqtw]|[dt]w|[gk]n|ps|s[cpt]r|spl|[cpst]hr|sch";
        let coda = "[lrw]?(?:[b-df-hj-np-tv-z]|bb|dd|ff|gg|mm|nn|pp|tt|zz|c[kqt]|dg|[fpx]t|g[hn]|ght|m[bnp]|mpt|n[cdgktx]|\
                    n?[cpst]h|tch|[dfgnpm]th|ngth|nct|s[ckmpt]|bt|rld|rst)(?:s|nt)?";
        Regex::new(&format!("^(?:(?:{onset})?[aeiouy]+(?:{coda})?)+$")).expect("the pattern is valid")
    });
    word.len() < 4 || !word.bytes().all(|letter| letter.is_ascii_lowercase()) || SYLLABLES.is_match(word)
}
