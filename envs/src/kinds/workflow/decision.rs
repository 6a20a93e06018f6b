//! Which of a step's choices a reply decides on.

use crate::kinds::clause::{CONDITIONS, DOUBTS, GRAMMAR, NEGATIONS, Sentence, Words, is_form, sentences};
use crate::kinds::phrase::same;

/// Before a choice, as a negation does, these turn it down.
const REJECTIONS: Words = Words("than instead without avoid except");
const FAULTS: Words = Words("wrong incorrect false");

/// What a sentence says of the choices, by their indices.
#[derive(Default)]
struct Stance {
    taken: Vec<usize>,
    rejected: Vec<usize>,
    /// It asks, doubts, sets a condition or offers an alternative.
    is_open: bool,
}

impl Stance {
    fn of(mut sentence: Sentence, choices: &[Vec<String>]) -> Self {
        mark(&mut sentence.words, choices);
        let is_unreal = sentence.is_question || CONDITIONS.any(&sentence.words);
        let may_be = sentence.words.windows(2).any(|pair| Words("may could").has(&pair[0]) && pair[1] == "be");
        let mut stance = Self { is_open: may_be || DOUBTS.any(&sentence.words), ..Self::default() };
        for clause in sentence.clauses() {
            stance.is_open |= clause[0] == "or";
            for (at, word) in clause.iter().enumerate() {
                // The "no" of "no excess" and the "a" of "a refund" are no choices.
                let last = || choices.iter().position(|choice| choice[..] == clause[at..]);
                let Some(choice) = word.strip_prefix('#').and_then(|index| index.parse().ok()).or_else(last) else {
                    continue;
                };
                let (before, after) = (&clause[..at], &clause[at + 1..]);
                let said_of_it = after.iter().find(|word| !GRAMMAR.has(word));
                let is_rejected = NEGATIONS.any(before)
                    || REJECTIONS.any(before)
                    || said_of_it.is_some_and(|word| NEGATIONS.has(word) || FAULTS.has(word));
                stance.is_open |= is_unreal || clause.iter().any(|word| word == "or");
                if is_rejected { &mut stance.rejected } else { &mut stance.taken }.push(choice);
            }
        }
        stance
    }

    fn decision(&self) -> Option<usize> {
        let first = *self.taken.first()?;
        (!self.is_open && self.taken.iter().all(|&other| other == first) && !self.rejected.contains(&first))
            .then_some(first)
    }
}

/// Puts `#` and its index in the place of each choice that is no word of grammar, the longest first.
fn mark(words: &mut Vec<String>, choices: &[Vec<String>]) {
    let is_grammar = |choice: &[String]| matches!(choice, [word] if GRAMMAR.has(word) || NEGATIONS.has(word));
    let mut at = 0;
    while at < words.len() {
        let fits = |choice: &[String]| {
            let there = words.get(at..at + choice.len()).filter(|there| !there.is_empty() && !is_grammar(choice));
            there.is_some_and(|there| there.iter().zip(choice).all(|(word, base)| is_form(word, base)))
        };
        let found = choices.iter().enumerate().filter(|(_, choice)| fits(choice));
        if let Some((index, choice)) = found.max_by_key(|(_, choice)| (choice.len(), words[at..].starts_with(choice))) {
            words.splice(at..at + choice.len(), [format!("#{index}")]);
        }
        at += 1;
    }
}

/// The one choice that the reply takes. Its working may weigh them all, as long as the decision comes after that.
pub(super) fn decided<'a>(reply: &str, choices: &'a [String]) -> Option<&'a String> {
    if let Some(choice) = choices.iter().find(|choice| same(reply, choice)).filter(|_| !reply.contains('?')) {
        return Some(choice);
    }
    let spelled: Vec<Vec<String>> =
        choices.iter().map(|choice| sentences(choice).into_iter().flat_map(|it| it.words).collect()).collect();
    // As the prompt shows them: "Decision (pay or hold): hold".
    let reply = reply.replace(&format!("({})", choices.join(" or ")), "");
    let stances: Vec<_> = sentences(&reply).into_iter().map(|sentence| Stance::of(sentence, &spelled)).collect();
    let last = stances.iter().rposition(|stance| stance.is_open || !stance.taken.is_empty())?;
    let decision = stances[last].decision()?;
    let stands = stances[last..].iter().all(|later| !later.rejected.contains(&decision));
    (stands && stances.iter().filter_map(Stance::decision).all(|other| other == decision)).then(|| &choices[decision])
}

#[cfg(test)]
mod tests {
    use super::decided;

    #[track_caller]
    fn check(choices: &[&str], expected: Option<&str>, replies: &[&str]) {
        let choices: Vec<_> = choices.iter().map(|&choice| choice.to_owned()).collect();
        for reply in replies {
            assert_eq!(decided(reply, &choices).map(String::as_str), expected, "{reply:?}");
        }
    }

    #[test]
    fn a_decision_is_read_in_any_wording() {
        let holds = [
            "Result: hold",
            "The decision is hold.",
            "**Decision (pay or hold):** HOLD",
            "19 > 4, so we should hold the invoice.",
            "The invoice must be held, not paid.",
            "Don't pay. Put it on hold.",
            "Hold rather than pay",
            "Hold if the excess is above the tolerance, otherwise pay.\nIs 19 above 4? Yes.\nResult: hold",
            "Hold the invoice. The excess is above the tolerance.",
        ];
        check(&["pay", "hold"], Some("hold"), &holds);
        let pays =
            ["The excess isn't above it -> pay", "Pay it as 3 is less than or equal to 4.", "No need to hold; pay."];
        check(&["pay", "hold"], Some("pay"), &pays);
        check(&["yes", "no"], Some("no"), &["No, it is not over.", "Over: no", "There is no excess, so no."]);
        check(&["yes", "no"], Some("yes"), &["There is no doubt. Yes, it is."]);
        check(&["A", "B"], Some("B"), &["It is a close call, but the grade is B."]);
        check(&["approved", "not approved"], Some("not approved"), &["The claim is not approved."]);
        check(&["research", "research and sales"], Some("research and sales"), &["It goes to research and sales."]);
    }

    #[test]
    fn hedges_negations_and_lists_decide_nothing() {
        let replies = [
            "",
            "pay or hold",
            "pay, hold",
            "pay/hold",
            "pay\nhold",
            "Result: pay\nResult: hold",
            "Give decision (pay or hold).",
            "Hold the invoice if the excess is above the tolerance, and otherwise pay it.",
            "Do not hold.",
            "The decision is not hold.",
            "Hold is wrong.",
            "Hold?",
            "Maybe hold",
            "It could be hold",
            "Hold. Or not.",
            "Hold or something else",
            "Hold. No, do not hold.",
            "Neither pay nor hold",
            "threshold",
        ];
        check(&["pay", "hold"], None, &replies);
    }
}
