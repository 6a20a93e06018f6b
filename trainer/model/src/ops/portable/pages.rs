//! Which pages of the cache hold which tokens. There are no tensors here.

use std::collections::{BTreeSet, HashMap};

use crate::ops::Span;

/// Tokens in one page. A page belongs to one slot, and that slot's descendants read it where it is.
pub(crate) const PAGE: usize = 64;

/// A page as some query sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Page {
    pub index: usize,
    /// The position of its first token, and how many of its tokens count.
    pub position: usize,
    pub tokens: usize,
}

struct Held {
    parent: Option<usize>,
    start: usize,
    pages: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Pages {
    slots: HashMap<usize, Held>,
    /// The lowest is taken first, which keeps those in use close together.
    free: BTreeSet<usize>,
    /// How many pages have ever been in use at once.
    pub count: usize,
}

impl Pages {
    /// Makes room for the spans' tokens, where there is none yet.
    pub fn extend(&mut self, spans: &[Span]) {
        for span in spans {
            let fresh = Held { parent: span.parent, start: span.position, pages: Vec::new() };
            let held = self.slots.entry(span.slot).or_insert(fresh);
            while held.start + held.pages.len() * PAGE < span.position + span.rows {
                held.pages.push(self.free.pop_first().unwrap_or_else(|| {
                    self.count += 1;
                    self.count - 1
                }));
            }
        }
    }

    /// The page of each of a span's tokens, and its place within that.
    pub fn places(&self, span: &Span) -> impl Iterator<Item = (usize, usize)> {
        let held = &self.slots[&span.slot];
        let first = span.position - held.start;
        (first..first + span.rows).map(|token| (held.pages[token / PAGE], token % PAGE))
    }

    /// The pages that hold the positions before `end` of a slot and its ancestors, in order.
    pub fn context(&self, slot: usize, mut end: usize) -> Vec<Page> {
        let mut context = Vec::new();
        for held in std::iter::successors(Some(&self.slots[&slot]), |held| Some(&self.slots[&held.parent?])) {
            context.extend((0..(end - held.start).div_ceil(PAGE)).rev().map(|nth| {
                let position = held.start + nth * PAGE;
                Page { index: held.pages[nth], position, tokens: PAGE.min(end - position) }
            }));
            end = held.start;
        }
        context.reverse();
        context
    }

    /// The pages of all slots but the spans' own.
    pub fn others(&self, spans: &[Span]) -> BTreeSet<usize> {
        let own: BTreeSet<usize> = spans.iter().map(|span| span.slot).collect();
        self.slots.iter().filter(|(slot, _)| !own.contains(slot)).flat_map(|(_, held)| &held.pages).copied().collect()
    }

    pub fn release(&mut self, slot: usize) {
        self.free.extend(self.slots.remove(&slot).into_iter().flat_map(|held| held.pages));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_is_stored_once_and_freed_pages_are_used_again() {
        let mut pages = Pages::default();
        let completion = |slot| Span { slot, parent: Some(0), position: 70, rows: 3 };
        pages.extend(&[Span { slot: 0, parent: None, position: 0, rows: 70 }]);
        pages.extend(&[1, 2, 3].map(completion));
        pages.release(2);
        pages.extend(&[completion(4)]);
        let page = |index, position, tokens| Page { index, position, tokens };
        assert_eq!(pages.context(4, 72), [page(0, 0, 64), page(1, 64, 6), page(3, 70, 2)]);
        assert_eq!(pages.count, 5);
    }
}
