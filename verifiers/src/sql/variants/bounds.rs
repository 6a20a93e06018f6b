//! Variants that put rows on the edges of the gold's conditions.

use std::collections::{BTreeSet, HashMap};

use rusqlite::types::Value;

use super::{Place, Variant, Variants, below, like, number};
use crate::sql::outline::Bound;
use crate::sql::snapshot::spelling;

/// Conditions of each sort that get variants of their own.
const MAX_BOUNDS: usize = 8;
/// For each of up to four conditions, how many variants straddle them all.
const STRADDLES: usize = 12;

impl Variants {
    pub(super) fn on_edges(&self) -> impl Iterator<Item = Variant> {
        let bounds = self.outline.bounds.iter().take(MAX_BOUNDS).flat_map(|bound| self.on_bound(bound));
        let levelled = self.outline.unequal.iter().take(MAX_BOUNDS).filter_map(|names| self.levelled(names));
        let conditions = self.outline.bounds.len().min(4);
        let straddled = (0..STRADDLES * conditions).map(|seed| self.straddled(Vec::new(), seed));
        let regrouped = self.outline.counts.iter().take(2).flat_map(|&count| self.regrouped(count));
        // Only the rows that meet the conditions are counted.
        let regrouped = regrouped.enumerate().flat_map(move |(at, variant)| {
            let both: Vec<_> = (0..2 * conditions).map(|seed| self.straddled(variant.clone(), 8 * at + seed)).collect();
            [variant].into_iter().chain(both)
        });
        bounds.chain(levelled).chain(straddled).chain(regrouped)
    }

    /// The values of a column on a bound and just beside it. For a test of equality, the literal and another.
    fn targets(&self, place: Place, bound: &Bound) -> Vec<Value> {
        let values = &self.column(place).values;
        let mut known = values.iter().filter(|value| spelling(value).is_some_and(|it| !it.is_empty()));
        let is_equal = |value: &&Value| spelling(value).is_some_and(|it| it == bound.literal);
        let Some(sample) = known.clone().next() else { return Vec::new() };
        match (bound.literal.parse::<f64>(), number(sample)) {
            _ if !bound.is_ordered => {
                // One row with this value may be the row that the question names.
                let Some(equal) = known.clone().filter(is_equal).nth(1) else { return Vec::new() };
                let made_up =
                    || number(equal).map_or(Value::Text(format!("a{}", bound.literal)), |it| like(equal, it + 1.0));
                vec![equal.clone(), known.find(|value| !is_equal(value)).map_or_else(made_up, Value::clone)]
            }
            (Ok(limit), Some(_)) => {
                let step = if matches!(sample, Value::Real(_)) { 1.0 / 1024.0 } else { 1.0 };
                [limit, limit - step, limit + step].map(|number| like(sample, number)).into()
            }
            _ => Vec::from_iter(in_form_of(sample, &bound.literal)),
        }
    }

    /// All of a column on one of its targets, or half of it on the bound.
    fn on_bound(&self, bound: &Bound) -> Vec<Variant> {
        let mut variants = Vec::new();
        for place in self.named(&bound.column) {
            if self.is_key(place) {
                variants.extend(self.key_on_bound(&self.column(place).values, bound));
                continue;
            }
            let targets = self.targets(place, bound);
            for (target, every) in targets.iter().take(1).map(|it| (it, 2)).chain(targets.iter().map(|it| (it, 1))) {
                variants.push(self.changed(&[place], |values| fill(values, target, every)));
            }
        }
        variants
    }

    /// Every column that has a bound gets a few of its targets, at random, since a condition may matter only where the
    /// others hold or fail.
    fn straddled(&self, mut variant: Variant, seed: usize) -> Variant {
        let seed = &mut (seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        for &place in self.read.iter().filter(|&&place| !self.is_key(place)) {
            let bounds = self.outline.bounds.iter().filter(|bound| bound.column == self.column(place).name);
            let targets: Vec<_> = bounds.take(MAX_BOUNDS).flat_map(|bound| self.targets(place, bound)).collect();
            if targets.is_empty() {
                continue;
            }
            let chosen: Vec<_> = (0..=below(seed, 3)).map(|_| &targets[below(seed, targets.len())]).collect();
            let table = &self.snapshot.tables[place.0];
            let at = variant.iter().position(|it| it.name == table.name).unwrap_or_else(|| {
                variant.push(table.clone());
                variant.len() - 1
            });
            for value in variant[at].columns[place.1].values.iter_mut().filter(|value| **value != Value::Null) {
                *value = chosen[below(seed, chosen.len())].clone();
            }
        }
        variant
    }

    /// One of a few keys changes places with the literal, in every table.
    fn key_on_bound(&self, values: &[Value], bound: &Bound) -> Vec<Variant> {
        let Some(limit) = bound.literal.parse::<f64>().ok().filter(|_| bound.is_ordered) else { return Vec::new() };
        let swapped = |key: f64| {
            let other = |old| [(key, limit), (limit, key)].into_iter().find(|pair| pair.0 == old).map(|pair| pair.1);
            self.mapped(|column| self.keys.contains(&column.name), |it| Some(like(it, other(number(it)?)?)))
        };
        values.iter().step_by(values.len() / 4 + 1).filter_map(number).map(swapped).collect()
    }

    /// One value all through columns that are compared with each other, or with their own average or extreme.
    fn levelled(&self, names: &[String]) -> Option<Variant> {
        let places: BTreeSet<_> =
            names.iter().flat_map(|name| self.named(name)).filter(|&it| !self.is_key(it)).collect();
        let sample = self.column(*places.first()?).values.iter().find(|value| **value != Value::Null)?;
        // The average of whole numbers has no rounding error.
        let target = number(sample).map_or(sample.clone(), |number| like(sample, number.round()));
        Some(self.changed(&Vec::from_iter(places), |values| fill(values, &target, 1)))
    }

    /// Groups of about `count` rows, by each column in turn. No group loses its last row.
    fn regrouped(&self, count: usize) -> impl Iterator<Item = Variant> {
        let sizes = [count, count.saturating_add(1), count.saturating_sub(1), count.saturating_mul(2)];
        self.read.iter().flat_map(move |&place| {
            let values = &self.column(place).values;
            let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
            for (row, key) in values.iter().enumerate().filter_map(|(row, value)| Some((row, spelling(value)?))) {
                groups.entry(key).or_default().push(row);
            }
            let mut groups: Vec<_> = groups.into_values().collect();
            groups.sort_by_key(|rows| (rows.len(), rows[0]));
            let moved = |rows: Vec<&usize>, to: usize| {
                let change = |new: &mut [Value]| rows.iter().for_each(|&&row| new[row] = values[to].clone());
                (!rows.is_empty()).then(|| self.changed(&[place], change))
            };
            let mut variants = Vec::new();
            for size in sizes.into_iter().filter(|&size| size > 0) {
                let excess: Vec<_> = groups.iter().flat_map(|rows| rows.iter().skip(size)).collect();
                // Rows cannot go to another group where that would repeat a key. If none refers to them, they can go.
                let table = &self.snapshot.tables[place.0];
                if !table.is_referred_to && self.is_key(place) && !excess.is_empty() {
                    let (mut table, mut is_kept) = (table.clone(), vec![true; values.len()]);
                    excess.iter().for_each(|&&row| is_kept[row] = false);
                    table.retain(&is_kept);
                    variants.push(vec![table]);
                }
                // The smallest group takes what the others have too much, or one that is too small takes what it lacks.
                variants.extend(groups.first().and_then(|smallest| moved(excess, smallest[0])));
                if let Some(short) = groups.iter().rfind(|rows| rows.len() < size) {
                    let spare = groups.iter().filter(|rows| *rows != short).flat_map(|rows| &rows[1..]);
                    variants.extend(moved(spare.take(size - short.len()).collect(), short[0]));
                }
            }
            variants
        })
    }
}

fn fill(values: &mut [Value], target: &Value, every: usize) {
    values.iter_mut().step_by(every).filter(|value| **value != Value::Null).for_each(|value| *value = target.clone());
}

/// The literal, if it is written as the column's values are, as a date may be.
fn in_form_of(sample: &Value, literal: &str) -> Option<Value> {
    let form = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
    matches!(sample, Value::Text(text) if form(text) == form(literal)).then(|| Value::Text(literal.to_owned()))
}
