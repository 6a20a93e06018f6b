//! Finds the places where a reply gives an answer, and the other answers that it offers beside them.

use std::ops::Range;

use super::limits::MAX_FORMULA;
use super::prose::{Kind, Piece, Prose};
use super::words;

/// Words that may stand between a cue and the value that it introduces.
#[rustfmt::skip]
const FILLERS: [&str; 35] = [
    "it", "s", "is", "be", "could", "might", "may", "can", "would", "should", "also", "the", "answer", "final", "even",
    "else", "rather", "just", "that", "about", "approximately", "roughly", "around", "exactly", "simply", "equal",
    "correct", "real", "i", "think", "mean", "no", "option", "choice", "but",
];
const ALTERNATIVES: [&str; 5] = ["or", "或", "vs", "versus", "unless"];
const GUESSES: [&str; 8] = ["maybe", "perhaps", "possibly", "probably", "alternatively", "could", "might", "may"];
const RETRACTIONS: [&str; 5] = ["actually", "wait", "otherwise", "correction", "also"];
/// Operators that a word cuts off from their formula, as in "3 boxes * 4".
const SIGNS: [&str; 4] = ["+", "*", "×", "÷"];
const DENIALS: [&str; 10] = ["not", "不", "t", "never", "cannot", "≠", "<", ">", "≤", "≥"];

/// The last side of `61 * 5 = 305`, when what comes before it is arithmetic. The working is not what is graded.
pub(super) fn result_of(formula: &str) -> Option<&str> {
    if let Some((note, result)) = formula.rsplit_once(">>") {
        return note.rsplit_once("<<")?.0.trim_end_matches([' ', '$', '€', '£']).ends_with('=').then_some(result);
    }
    let arrow = formula.rsplit_once("->").or_else(|| formula.rsplit_once("=>")).filter(|(_, rest)| !rest.contains('='));
    let (working, result) = arrow.or_else(|| formula.rsplit_once(['=', '≈', '→']))?;
    let is_operator = |word: &str| matches!(word, "" | "x" | "X" | "times" | "cdot" | "div" | "frac" | "dfrac");
    let is_arithmetic = working.split(|c: char| !c.is_alphabetic()).all(is_operator)
        && working.split(['x', 'X']).skip(1).all(|rest| rest.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        && !working.contains(['<', '>', '≤', '≥', '≠']);
    // In `6 = 7 = 8` there is no working, only answers.
    let last = working.rsplit('=').next().unwrap_or_default().trim();
    let is_bare = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    (is_arithmetic && !is_bare).then_some(result)
}

fn is_unfinished_sum(formula: &str) -> bool {
    let operation = formula.contains(['*', '×', '+', '÷']) || formula.contains(" - ") || formula.contains(" x ");
    operation && !formula.contains(|c: char| c == '=' || c == '^' || c.is_alphabetic() && c != 'x')
}

fn is_cue(piece: &Piece<'_>) -> bool {
    piece.is(&ALTERNATIVES) || piece.is(&GUESSES)
}

impl<'a> Prose<'a> {
    fn kind(&self, at: usize) -> Option<Kind> {
        self.pieces.get(at).map(|piece| piece.kind)
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        self.pieces.get(at).is_some_and(|piece| piece.is(words))
    }

    fn is_math(&self, at: usize) -> bool {
        self.kind(at) == Some(Kind::Math)
    }

    fn word(&self, at: usize) -> String {
        self.pieces.get(at).filter(|piece| piece.kind == Kind::Word).map_or_else(String::new, |w| w.text.to_lowercase())
    }

    fn is_operation(&self, at: usize) -> bool {
        let is_sign = |at: usize| self.is(at, &SIGNS) && self.is_math(at + 1);
        let joins = self.is(at, &["times", "over", "to", "/"]) && self.is_math(at + 1);
        words::is_operation(&self.word(at))
            || joins
            || is_sign(at)
            || self.kind(at) == Some(Kind::Word) && is_sign(at + 1)
    }

    /// Whether the formula at `at` ends a calculation in words: "half of 30", "61 multiplied by 5".
    fn is_operand(&self, at: usize) -> bool {
        let back = |steps: usize| at.wrapping_sub(steps);
        let is_sign = self.is(back(1), &["minus"]) && !self.is_math(back(2));
        let follows_operator = !is_sign && words::is_operation(&self.word(back(1)))
            || self.is(back(1), &["of", "by"]) && words::is_operation(&self.word(back(2)))
            || self.is(back(1), &["times", "over", "/"]) && self.is_math(back(2))
            || self.is(back(1), &["twice"])
            || self.is(back(1), &SIGNS);
        follows_operator && self.result(at).is_none()
    }

    /// The result of the calculation at `at`, which may have begun in words: "61 multiplied by 5 = 305".
    fn result(&self, at: usize) -> Option<&'a str> {
        let (text, before) = (self.pieces[at].text, at.wrapping_sub(1));
        let began_in_words = self.is(before, &SIGNS)
            || self.is(before, &["times", "by", "and", "of", "from", "to", "over", "with"])
            || words::is_operation(&self.word(before));
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || b" .,".contains(&byte));
        let tail =
            text.split_once('=').filter(|(last, result)| began_in_words && is_number(last) && !result.contains('='));
        result_of(text).or(tail.map(|(_, result)| result))
    }

    /// Searches stay near their start, so that the work is linear in the reply.
    fn skip(&self, from: usize, test: impl Fn(&Piece<'a>) -> bool) -> usize {
        from + self.pieces.iter().skip(from).take(64).take_while(|piece| test(piece)).count()
    }

    pub fn sentence_end(&self, from: usize) -> usize {
        self.skip(from, |piece| piece.kind != Kind::Stop)
    }

    pub fn sentence_start(&self, at: usize) -> usize {
        at - self.pieces[..at].iter().rev().take(64).take_while(|piece| piece.kind != Kind::Stop).count()
    }

    pub fn marks(&self) -> impl Iterator<Item = usize> {
        (0..self.pieces.len()).filter(|at| matches!(self.pieces[*at].kind, Kind::Marked(_)))
    }

    /// Where the statement starts after each "the answer is", "Answer:" or "A:".
    pub fn phrases(&self) -> impl Iterator<Item = usize> {
        (0..self.pieces.len()).filter_map(|at| {
            let piece = &self.pieces[at];
            let starts_line = || at == 0 || self.pieces[at - 1].text == "\n";
            let is_label = piece.text == "A" && self.kind(at + 1) == Some(Kind::Colon) && starts_line();
            if !(is_label || piece.is(&["answer", "answers", "案"])) {
                return None;
            }
            let is_link = |piece: &Piece| {
                piece.kind == Kind::Colon || piece.is(&["is", "are", "would", "will", "must", "be", "=", "是", "为"])
            };
            let linked = self.skip(at + 1, is_link);
            let is_filler = |piece: &Piece| piece.text == "\n" || piece.is(&FILLERS) && !piece.is(&["no"]);
            let start = self.skip(linked, is_filler);
            // In "the answer is even" the last filler is the answer.
            let is_bare =
                start > linked && self.sentence_end(start) == start && self.kind(start - 1) == Some(Kind::Word);
            (linked > at + 1).then_some(start - usize::from(is_bare))
        })
    }

    /// The formula that a phrase at `start` gives as the answer, if it gives one rather than more working.
    pub fn phrase_value(&self, start: usize) -> Option<Range<usize>> {
        let at = start + usize::from(self.is(start, &["negative", "minus"]));
        if !self.is_math(at) {
            return None;
        }
        let list = self.list_around(at);
        let end = self.sentence_end(at);
        let later = (list.end..end).rfind(|at| self.is_math(*at));
        let is_label = self.kind(start - 1) == Some(Kind::Colon) && !self.is(start - 2, &["is"]);
        if self.is_operation(at + 1) || is_unfinished_sum(self.pieces[at].text) {
            return later.filter(|_| !self.is(at + 1, &["to"])).map(|at| self.list_around(at));
        }
        // "Answer: 16 eggs are laid, and 7 are used" starts a solution.
        let is_working = is_label && later.is_some() && self.kind(list.end) == Some(Kind::Word);
        (!is_working).then_some(list)
    }

    /// The words from `start` to the end of the clause.
    pub fn clause(&self, start: usize) -> Range<usize> {
        let ends = |piece: &Piece| piece.kind == Kind::Stop || piece.is(&["because", "since", "which"]);
        let end = self.skip(start, |piece| !ends(piece));
        start..end - usize::from(end > start && self.kind(end - 1) == Some(Kind::Comma))
    }

    /// The last formula. For a numeric answer, letters that stand alone are passed over.
    pub fn last_value(&self, letters_count: bool) -> Option<Range<usize>> {
        let is_letter = |text: &str| text.len() == 1 && text.starts_with(char::is_alphabetic);
        let is_value = |piece: &Piece| piece.kind == Kind::Math && (letters_count || !is_letter(piece.text));
        self.pieces.iter().rposition(is_value).map(|at| self.list_around(at))
    }

    /// A formula with those joined to it by commas, "and", "or" or nothing at all.
    fn list_around(&self, at: usize) -> Range<usize> {
        let joins = |piece: &Piece| piece.kind == Kind::Comma || piece.is(&["and", "or", "或", "和"]);
        // A calculation or a remark in brackets starts a statement of its own.
        let continues = |at: usize, joined: bool| {
            let text = self.pieces[at].text;
            self.result(at).is_none() && (joined || !text.starts_with('('))
        };
        let (mut first, mut last) = (at, at);
        while at - first < 64 {
            let gap = self.pieces[..first].iter().rev().take(2).take_while(|piece| joins(piece)).count();
            let is_subject = self.is(first + 1, &["is", "are", "was", "were", "remain", "remains"]);
            let ends_clause = gap == 1 && self.kind(first - 1) == Some(Kind::Comma) && is_subject;
            match (first - gap).checked_sub(1) {
                Some(before) if self.is_operand(before) && gap > 0 => break,
                Some(before) if self.is_math(before) && continues(first, gap > 0) && !ends_clause => first = before,
                _ => break,
            }
        }
        while last - at < 64 {
            let next = self.skip(last + 1, joins);
            if !(self.is_math(next) && continues(next, next > last + 1)) {
                break;
            }
            last = next;
        }
        first..last + 1
    }

    /// The pieces as one formula, with the sign before them and the scale and units after them.
    pub fn spell(&self, range: Range<usize>) -> String {
        let mut text = String::new();
        if let Some(before) = range.start.checked_sub(1) {
            let subtracts = before > 0 && self.is_math(before - 1);
            if self.is(before, &["negative", "minus"]) && !subtracts && self.result(range.start).is_none() {
                text.push('-');
            }
        }
        for (at, piece) in range.clone().zip(&self.pieces[range.clone()]) {
            let part = match piece.kind {
                Kind::Math => self.result(at).unwrap_or(piece.text),
                _ => piece.text,
            };
            let part = part.trim_matches(['*', ' ']).trim_end_matches(['(', '[']);
            // Past the limit the text is refused whatever follows.
            text.extend([if text.len() > MAX_FORMULA { "" } else { part }, " "]);
        }
        let mut suffix = Vec::new();
        for at in range.end..range.end + 4 {
            let word = self.word(at);
            let is_unit = words::unit(&word).is_some() && word != "in";
            let is_part = matches!(&*word, "percent" | "square" | "cubic" | "units")
                || (word == "per" || word.starts_with('^')) && at > range.end;
            if !(is_unit || is_part || words::scale(&word).is_some()) {
                break;
            }
            suffix.push(word);
        }
        if !suffix.is_empty() {
            text += &format!("\\text{{ {}}}", suffix.join(" "));
        }
        text
    }

    /// Whether the words around an answer deny it or change it: "not 8", "half of 8", "8 or more".
    pub fn is_qualified(&self, range: &Range<usize>) -> bool {
        let is_marked = matches!(self.kind(range.start), Some(Kind::Marked(_)));
        let back = |steps: usize| range.start.wrapping_sub(steps);
        let links =
            self.pieces[..range.start].iter().rev().take(2).take_while(|p| p.is(&["be", "equal", "to", "=", "是"]));
        let denied = self.is(back(1 + links.count()), if is_marked { &DENIALS[..6] } else { &DENIALS });
        let widened = self.is(range.end, &["or"]) && self.is(range.end + 1, &["more", "less", "fewer", "so", "not"]);
        let verdict = self.skip(range.end, |piece| piece.is(&["is", "was", "which"]) || piece.kind == Kind::Comma);
        let withdrawn = verdict > range.end
            && (self.is(verdict, &["wrong", "incorrect"])
                || self.is(verdict, &["not"]) && self.is(verdict + 1, &["correct", "right"])
                || self.is(verdict, &["not"]) && self.is(verdict + 2, &["answer"]));
        if is_marked || denied || widened || withdrawn {
            return denied || widened || withdrawn;
        }
        let bound = self.is(back(1), &["to"]) && self.is_math(back(2)) && self.result(range.start).is_none()
            || self.is(back(1), &["than"])
            || self.is(back(1), &["least", "most"]) && self.is(back(3), &["is"]);
        let has_fraction = self.is(range.end, &["and"]) && self.is(range.end + 2, &["half", "third", "quarter"]);
        bound || has_fraction || self.is_operand(range.start) || self.is_operation(range.end)
    }

    /// The value at `at`, if there is one: a formula, or a number in words.
    fn value_at(&self, at: usize) -> Option<String> {
        let leads_to_box = matches!(self.kind(at + 1), Some(Kind::Marked(_)));
        let is_value = self.is_math(at) && !leads_to_box || words::number(&self.word(at)).is_some_and(|n| n != 1);
        is_value.then(|| self.spell(at..at + 1))
    }

    /// Values offered as alternatives to the answer in `range`, just before or just after it.
    pub fn rivals(&self, range: &Range<usize>, wordy: bool) -> Vec<String> {
        let is_glue = |piece: &Piece| piece.kind != Kind::Math && !matches!(piece.kind, Kind::Word | Kind::Marked(_));
        let is_lead = |piece: &Piece| is_glue(piece) || piece.is(&FILLERS) || is_cue(piece);
        let is_noun = |piece: &Piece| piece.kind == Kind::Word && !is_cue(piece);
        let mut rivals = Vec::new();

        let lead = self.pieces[..range.start].iter().rev().take(12).take_while(|piece| is_lead(piece)).count();
        let cue = range.start - lead;
        if self.pieces[cue..range.start].iter().any(is_cue) {
            let nouns = self.pieces[..cue].iter().rev().take(2).take_while(|piece| is_noun(piece)).count();
            // In "half of 30, or 15" the 30 is not on offer.
            let is_whole = |at: &usize| !self.is_operand(*at);
            rivals.extend((cue.saturating_sub(nouns + 1)..cue).filter(is_whole).find_map(|at| self.value_at(at)));
            rivals.extend((wordy && nouns > 0).then(|| self.word(cue - 1)));
        }

        let back = |steps: usize| range.start.wrapping_sub(steps);
        if self.is(back(1), &["and"]) && self.is(back(3), &["between", "both"]) {
            rivals.extend(self.value_at(back(2)));
        }

        let cue = self.skip(range.end, is_noun).min(range.end + 2);
        let value = self.skip(cue, is_lead);
        if self.pieces[cue..value].iter().any(is_cue) {
            let same_sentence = self.sentence_end(cue) >= value;
            rivals.extend(self.value_at(value).filter(|_| same_sentence || self.ends_statement(value)));
            rivals.extend((wordy && same_sentence).then(|| self.word(value)));
        }
        let listed = self.skip(range.end, |piece| piece.kind == Kind::Comma || piece.is(&["and", "/"]));
        if listed > range.end && self.kind(listed + 1) != Some(Kind::Word) {
            rivals.extend(self.value_at(listed).filter(|_| !self.pieces[listed].text.contains('=')));
        }
        let line = self.skip(range.end, |piece| piece.kind == Kind::Stop);
        rivals.extend(self.bare_number(line).filter(|_| line > range.end && !self.pieces[line].text.contains('=')));
        rivals
    }

    /// A plain number, or a calculation's, that ends its sentence and does not number a list.
    fn bare_number(&self, at: usize) -> Option<String> {
        let text = self.pieces.get(at).filter(|piece| piece.kind == Kind::Math)?.text;
        let next = self.pieces.get(at + 1);
        let numbers_a_list = text == "1" && next.is_some_and(|next| next.text == ".");
        let is_plain =
            result_of(text).unwrap_or(text).trim().bytes().all(|b| b.is_ascii_digit() || b"-.,/".contains(&b));
        (is_plain && !numbers_a_list && next.is_none_or(|next| next.kind == Kind::Stop)).then(|| self.spell(at..at + 1))
    }

    fn ends_statement(&self, at: usize) -> bool {
        let is_plain = self.pieces.get(at).is_none_or(|piece| result_of(piece.text).is_none());
        is_plain && (self.sentence_end(at) <= at + 3 || self.is(at + 1, &["is", "instead"]))
    }

    /// Values that the text after `from` falls back on: "but it could be 9", "wait, it is 9".
    pub fn second_thoughts(&self, from: usize) -> impl Iterator<Item = String> {
        let is_lead = |piece: &Piece| {
            matches!(piece.kind, Kind::Comma | Kind::Colon) || piece.is(&FILLERS) || piece.is(&RETRACTIONS)
        };
        (from..self.pieces.len()).filter_map(move |at| {
            let starts_sentence = at > 0 && self.kind(at - 1) == Some(Kind::Stop);
            let is_cue =
                self.is(at, &RETRACTIONS) || self.is(at, &GUESSES) || starts_sentence && self.is(at, &["or", "no"]);
            let value = is_cue.then(|| self.skip(at + 1, is_lead))?;
            self.ends_statement(value).then(|| self.value_at(value))?
        })
    }

    /// Every option letter that the reply names.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let letters = self.pieces.iter().filter(|piece| piece.kind == Kind::Math).map(|piece| piece.text);
        letters.filter(|text| matches!(text.trim_matches(['(', ')']), "A" | "B" | "C" | "D" | "E")).map(str::to_owned)
    }

    /// Values that earlier sentences give in the very words of the one that ends at `at`: "It is 7. It is 8."
    pub fn repeats(&self, at: usize) -> impl Iterator<Item = String> {
        let working = |at: usize| self.pieces[at].text.rsplit_once('=').map(|(working, _)| working.trim());
        let lead = move |at: usize| self.pieces[self.sentence_start(at)..at].iter().map(|piece| piece.text);
        let alike =
            move |other: &usize| self.is_math(*other) && working(*other) == working(at) && lead(*other).eq(lead(at));
        (0..self.sentence_start(at)).filter(alike).filter_map(|other| self.bare_number(other))
    }
}
