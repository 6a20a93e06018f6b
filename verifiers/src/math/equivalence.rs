//! Decides whether a given answer says the same as the gold one.

use super::algebra::{Algebra, Value};
use super::answer::{Answer, Relation};
use super::limits::Result;

/// Phrases that mean the empty set, and phrases that mean the whole line.
const NOTHING: [&str; 5] = ["no solution", "no solutions", "no real solution", "no real solutions", "empty set"];
const EVERYTHING: [&str; 2] = ["all real numbers", "all reals"];
const NO_LIMIT: [&str; 2] = ["does not exist", "dne"];

fn units_agree(gold: &str, given: &str) -> bool {
    // A base changes what the digits mean, so a response may leave it out but not add it.
    gold == given || given.is_empty() || gold.is_empty() && !given.starts_with('_')
}

/// `y = 2x` and `f(x) = 2x` name the same thing.
fn is_graph(name: &str, other: &str) -> bool {
    name == "y" && other == "f(x)"
}

/// `x_1 = 2, x_2 = 3` numbers the roots in no particular order.
fn numbers_roots(system: &[(String, Answer)]) -> bool {
    let stem = |at: usize| system[at].0.split_once('_').map(|(stem, _)| stem);
    (0..system.len()).all(|at| stem(at).is_some() && stem(at) == stem(0))
}

fn values(system: &[(String, Answer)], by_name: bool) -> Vec<Answer> {
    let mut pairs: Vec<_> = system.iter().collect();
    if by_name {
        pairs.sort_by_key(|(name, _)| name);
    }
    pairs.into_iter().map(|(_, value)| value.clone()).collect()
}

impl Algebra {
    pub fn same(&mut self, gold: &Answer, given: &Answer) -> Result<bool> {
        use Answer::{Choice, Infinite, Matrix, Named, Quantity, Ratio, Region, Several, System, Text, Tuple};
        self.spend(1)?;
        Ok(match (gold, given) {
            (Quantity(a, unit), Quantity(b, other)) => units_agree(unit, other) && self.same_size(a, unit, b, other)?,
            (Infinite { negative: a }, Infinite { negative: b }) => a == b,
            (Text(a), Text(b)) => {
                a == b || [&NOTHING[..], &NO_LIMIT].iter().any(|names| names.contains(&&**a) && names.contains(&&**b))
            }
            (Tuple(open, a, close), Tuple(other_open, b, other_close)) => {
                (a.len() > 2 || (open, close) == (other_open, other_close)) && self.in_order(a, b)?
            }
            (Matrix(a), Matrix(b)) => {
                a.iter().map(Vec::len).eq(b.iter().map(Vec::len)) && self.in_order(&a.concat(), &b.concat())?
            }
            (Matrix(rows), Tuple('(', items, ')')) | (Tuple('(', items, ')'), Matrix(rows)) => {
                (rows.len() == 1 || rows.iter().all(|row| row.len() == 1)) && self.in_order(&rows.concat(), items)?
            }
            // Term by term, because `2:30` and `1:15` may be times.
            (Ratio(a, unit), Ratio(b, other)) => units_agree(unit, other) && a == b,
            (Ratio(parts, unit), Quantity(value, _)) | (Quantity(value, _), Ratio(parts, unit)) => match &parts[..] {
                [top, bottom] if unit.is_empty() && !bottom.is_zero() => {
                    let product = self.multiply(value, bottom)?;
                    self.equal(&product, top)?
                }
                _ => false,
            },
            (Several(a), Several(b)) | (Region(a), Region(b)) => self.in_any_order(a, b)?,
            (Several(none), Text(text)) | (Text(text), Several(none)) if none.is_empty() => {
                NOTHING.contains(&text.as_str())
            }
            (line, Text(text)) | (Text(text), line) if EVERYTHING.contains(&text.as_str()) => {
                let ends = vec![Infinite { negative: true }, Infinite { negative: false }];
                self.same(line, &Tuple('(', ends, ')'))?
            }
            (Answer::Relation(a), Answer::Relation(b) | Named(_, _, Some(b)))
            | (Named(_, _, Some(a)), Answer::Relation(b)) => self.same_relation(a, b)?,
            (Named(name, a, first), Named(other, b, second)) => match (first, second) {
                _ if name == other || is_graph(name, other) || is_graph(other, name) => self.same(a, b)?,
                (Some(first), Some(second)) => self.same_relation(first, second)?,
                _ => false,
            },
            (System(a), System(b)) => {
                let named = |system: &[(String, Answer)]| -> Vec<Answer> {
                    system.iter().map(|(name, value)| Named(name.clone(), Box::new(value.clone()), None)).collect()
                };
                self.in_any_order(&named(a), &named(b))?
            }
            (System(system), Several(items)) | (Several(items), System(system)) => match numbers_roots(system) {
                true => self.in_any_order(&values(system, false), items)?,
                false => self.in_order(&values(system, false), items)?,
            },
            (System(system), Tuple('(', items, ')')) => self.in_order(&values(system, false), items)?,
            (Tuple('(', items, ')'), System(system)) => self.in_order(items, &values(system, true))?,
            (Choice(a), Choice(b)) => self.in_order(&a[..], &b[..])?,
            (Choice(pair), _) => self.same(&pair[0], given)? || self.same(&pair[1], given)?,
            (_, Choice(pair)) => self.same(gold, &pair[0])? || self.same(gold, &pair[1])?,
            (Named(_, value, _), _) if !matches!(given, Several(_)) || matches!(**value, Several(_)) => {
                self.same(value, given)?
            }
            (_, Named(_, value, _)) => self.same(gold, value)?,
            (Several(one) | Region(one), _) if one.len() == 1 => self.same(&one[0], given)?,
            (_, Region(one)) if one.len() == 1 => self.same(gold, &one[0])?,
            // "1/2 or 0.5" is one answer, said twice.
            (_, Several(items)) => !items.is_empty() && self.in_order(&vec![gold.clone(); items.len()], items)?,
            _ => false,
        })
    }

    fn same_size(&mut self, gold: &Value, unit: &str, given: &Value, other: &str) -> Result<bool> {
        if self.equal(gold, given)? {
            return Ok(true);
        }
        // Gold answers often drop the percent sign. One below 1 is taken to be a share, which 0.5% does not match.
        let (percentage, bare) = match (unit, other) {
            ("%", "") => (gold, given),
            ("", "%") if self.estimate(gold).is_some_and(|gold| gold.abs() >= 1.0) => (given, gold),
            _ => return Ok(false),
        };
        let face = self.multiply(percentage, &100.into())?;
        self.equal(&face, bare)
    }

    fn same_relation(&mut self, a: &Relation, b: &Relation) -> Result<bool> {
        if a.sign != b.sign {
            return Ok(false);
        }
        if "=≠".contains(a.sign) {
            return Ok(self.proportion(&a.difference.top, &b.difference.top)?.is_some());
        }
        let (Value { top, bottom }, other) = (&a.difference, &b.difference);
        let scales = if *bottom == other.bottom { self.proportion(top, &other.top)? } else { None };
        Ok(scales.and_then(|scale| self.estimate(&scale)).is_some_and(|scale| scale > 0.0))
    }

    fn in_order(&mut self, gold: &[Answer], given: &[Answer]) -> Result<bool> {
        for (a, b) in gold.iter().zip(given) {
            if !self.same(a, b)? {
                return Ok(false);
            }
        }
        Ok(gold.len() == given.len())
    }

    fn in_any_order(&mut self, gold: &[Answer], given: &[Answer]) -> Result<bool> {
        let mut unused: Vec<&Answer> = given.iter().collect();
        'gold: for a in gold {
            for at in 0..unused.len() {
                if self.same(a, unused[at])? {
                    unused.remove(at);
                    continue 'gold;
                }
            }
            return Ok(false);
        }
        Ok(unused.is_empty())
    }

    /// Whether `rounded` is a fraction's or an irrational's rough value. It earns nothing, but it is no hedge.
    pub fn is_near(&self, exact: &Answer, rounded: &Answer) -> bool {
        let (Answer::Quantity(exact, _), Answer::Quantity(rounded, _)) = (exact, rounded) else { return false };
        let Some((a, b)) = self.estimate(exact).zip(self.estimate(rounded)) else { return false };
        let rounds_to = |places: i32| {
            let scale = 10_f64.powi(places);
            [(a * scale).round(), (a * scale).trunc()].iter().any(|cut| (cut - b * scale).abs() < 1e-6)
        };
        (a - b).abs() < 0.05 * a.abs() && a.fract() != 0.0 && (0..10).any(rounds_to)
    }
}
