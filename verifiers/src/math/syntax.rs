//! The tree that a formula parses to.

use num_rational::BigRational;
use num_traits::Signed;

use super::numeral::Numeral;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Joiner {
    /// Commas or "and".
    And,
    Or,
    Union,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    Number(Numeral),
    Symbol(String),
    Text(String),
    /// `∞`, `∅` or `ℝ`.
    Special(char),
    /// Under `-`, `±` or `∓`.
    Signed(char, Box<Expr>),
    Sum(Vec<Expr>),
    Product(Vec<Expr>),
    Quotient(Box<[Expr; 2]>),
    Power(Box<[Expr; 2]>),
    Call(&'static str, Vec<Expr>),
    /// With a unit, which may be `%`, `degree` or a number base such as `_8`.
    Measured(Box<Expr>, String),
    /// Items between an opening and a closing bracket.
    Group(char, Vec<Expr>, char),
    Matrix(Vec<Vec<Expr>>),
    /// `3:4`, or a time of day.
    Ratio(Vec<Expr>),
    /// Sides, and the signs between them.
    Relation(Vec<Expr>, Vec<char>),
    List(Joiner, Vec<Expr>),
}

impl Expr {
    pub fn number(value: BigRational) -> Self {
        Self::Number(Numeral { value, digits: None })
    }

    /// Whether this or anything inside it passes the test.
    pub fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        if test(self) {
            return true;
        }
        let children = match self {
            Self::Number(_) | Self::Symbol(_) | Self::Text(_) | Self::Special(_) => &[],
            Self::Signed(_, inner) | Self::Measured(inner, _) => std::slice::from_ref(&**inner),
            Self::Quotient(pair) | Self::Power(pair) => &pair[..],
            Self::Matrix(rows) => return rows.iter().flatten().any(|cell| cell.any(test)),
            Self::Sum(items)
            | Self::Product(items)
            | Self::Call(_, items)
            | Self::Group(_, items, _)
            | Self::Ratio(items)
            | Self::Relation(items, _)
            | Self::List(_, items) => &items[..],
        };
        children.iter().any(|child| child.any(test))
    }

    pub fn has_variable(&self) -> bool {
        self.any(&mut |part| matches!(part, Self::Symbol(name) if !matches!(name.as_str(), "pi" | "e" | "i")))
    }

    pub fn numbers(&self) -> Vec<BigRational> {
        let mut numbers = Vec::new();
        self.any(&mut |part| {
            if let Self::Number(numeral) = part {
                numbers.push(numeral.value.clone());
            }
            false
        });
        numbers
    }

    /// Without its sign, unit and brackets.
    pub fn core(&self) -> &Self {
        match self {
            Self::Signed(_, inner) | Self::Measured(inner, _) => inner.core(),
            Self::Group(_, items, _) if items.len() == 1 => items[0].core(),
            _ => self,
        }
    }

    /// Whether this is a number with no arithmetic left to do: a numeral, a fraction in lowest terms, or `a × 10^b`.
    pub fn is_worked_out(&self) -> bool {
        let number = |expr: &Self| match expr.core() {
            Self::Number(numeral) => Some(numeral.value.clone()),
            _ => None,
        };
        match self.core() {
            Self::Number(_) => true,
            Self::Quotient(pair) => number(&pair[0]).zip(number(&pair[1])).is_some_and(|(top, bottom)| {
                bottom.is_positive() && !(&top / &bottom).is_integer() && *(top / &bottom).denom() == *bottom.numer()
            }),
            Self::Product(factors) => matches!(&factors[..], [Self::Number(_), Self::Power(pair)]
                if number(&pair[0]) == Some(BigRational::from_integer(10.into())) && number(&pair[1]).is_some()),
            _ => false,
        }
    }

    /// The name that the left side of `x = 5`, `f(x) = 2x`, `AB = 3` or `dy/dx = 2` gives to the right side.
    pub fn label(&self) -> Option<String> {
        let plain = |expr: &Self| match expr {
            Self::Symbol(name) => Some(name.clone()),
            Self::Number(numeral) => numeral.digits.clone(),
            _ => None,
        };
        let applied = |name: &str, items: &[Self]| {
            Some(format!("{name}({})", items.iter().map(plain).collect::<Option<Vec<_>>>()?.join(",")))
        };
        match self {
            Self::Symbol(name) | Self::Text(name) => Some(name.clone()),
            Self::Call("f", items) => applied("f", items),
            // A length `|AB|` or an area `[ABC]`.
            Self::Call("abs", points) | Self::Group('[', points, ']') => match &points[..] {
                [points @ Self::Product(factors)] if factors.iter().all(|factor| matches!(factor, Self::Symbol(_))) => {
                    points.label().filter(|name| name.is_ascii())
                }
                _ => None,
            },
            Self::Quotient(pair) => {
                // A derivative, or a transfer function `Y(s)/U(s)`.
                let part = |expr: &Self| match expr {
                    Self::Product(factors)
                        if let [Self::Symbol(d), Self::Symbol(name)] = &factors[..]
                            && d == "d" =>
                    {
                        Some(format!("d{name}"))
                    }
                    _ => expr.label().filter(|name| name.ends_with("(s)")),
                };
                Some(format!("{}/{}", part(&pair[0])?, part(&pair[1])?))
            }
            Self::Product(factors) => match &factors[..] {
                [Self::Symbol(name), Self::Group('(', items, ')')] => applied(name, items),
                [Self::Symbol(step), Self::Symbol(name)] if step == "Delta" => Some(format!("Δ{name}")),
                _ => factors.iter().map(|point| plain(point).filter(|p| p.starts_with(char::is_uppercase))).collect(),
            },
            _ => None,
        }
    }
}
