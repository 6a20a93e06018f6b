//! A recursive-descent parser from tokens to a tree. It takes the whole formula or none of it.

mod primary;

use num_rational::BigRational;

use super::lexer::Token;
use super::limits::{Fault, MAX_DEPTH, Result};
use super::numeral::Numeral;
use super::syntax::{Expr, Joiner};
use super::words;

pub(super) fn parse(tokens: &[Token]) -> Result<Expr> {
    let mut parser = Parser { rest: tokens.iter().rev().cloned().collect(), depth: 0, bars: 0 };
    let (joiner, items) = parser.list()?;
    if parser.rest.is_empty() { Ok(joined(joiner, items)) } else { Err(Fault::Syntax) }
}

fn one_or(mut items: Vec<Expr>, many: impl FnOnce(Vec<Expr>) -> Expr) -> Expr {
    if items.len() == 1 { items.remove(0) } else { many(items) }
}

fn joined(joiner: Joiner, items: Vec<Expr>) -> Expr {
    one_or(items, |items| Expr::List(joiner, items))
}

fn measured(expr: Expr, unit: &str) -> Expr {
    Expr::Measured(Box::new(expr), unit.to_owned())
}

fn quotient(top: Expr, bottom: Expr) -> Expr {
    Expr::Quotient(Box::new([top, bottom]))
}

fn power(base: Expr, exponent: Expr) -> Expr {
    Expr::Power(Box::new([base, exponent]))
}

struct Parser {
    /// In reverse, so that the next token is the last.
    rest: Vec<Token>,
    depth: usize,
    /// How many `|` are open, since the same mark closes them.
    bars: usize,
}

impl Parser {
    fn peek(&self, ahead: usize) -> Option<&Token> {
        self.rest.iter().rev().nth(ahead)
    }

    fn take(&mut self, marks: &str) -> Option<char> {
        let &Token::Mark(mark) = self.peek(0)? else { return None };
        marks.contains(mark).then(|| self.rest.pop()).map(|_| mark)
    }

    fn expect(&mut self, marks: &str) -> Result<char> {
        self.take(marks).ok_or(Fault::Syntax)
    }

    fn take_word(&mut self, test: impl Fn(&str) -> bool) -> Option<String> {
        match self.rest.pop_if(|token| matches!(token, Token::Word(word) if test(word)))? {
            Token::Word(word) => Some(word),
            _ => None,
        }
    }

    /// Whatever makes the tree one level taller calls this, and puts `depth` back when its part is done.
    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Fault::TooDeep) } else { Ok(()) }
    }

    fn list(&mut self) -> Result<(Joiner, Vec<Expr>)> {
        let (mut joiner, mut items) = (Joiner::And, vec![self.relation()?]);
        loop {
            let comma = self.take(",;").is_some();
            match self.take_word(|word| word == "or" || word == "and") {
                Some(word) if word == "or" => joiner = Joiner::Or,
                None if !comma => return Ok((joiner, items)),
                _ => {}
            }
            items.push(self.relation()?);
        }
    }

    fn relation(&mut self) -> Result<Expr> {
        self.take("≈=");
        let (mut sides, mut signs) = (vec![self.union()?], Vec::new());
        while let Some(sign) = self.take("=≈≠<>≤≥∈") {
            signs.push(sign);
            sides.push(self.union()?);
        }
        Ok(one_or(sides, |sides| Expr::Relation(sides, signs)))
    }

    fn union(&mut self) -> Result<Expr> {
        let mut parts = vec![self.side()?];
        if parts[0] == Expr::Special('ℝ') && self.take("∖").is_some() {
            return Ok(Expr::Call("except", vec![self.side()?]));
        }
        while self.take("∪").is_some() {
            parts.push(self.side()?);
        }
        Ok(joined(Joiner::Union, parts))
    }

    /// Some words, or a sum or ratio with the words that follow it.
    fn side(&mut self) -> Result<Expr> {
        let is_plain = |word: &str| word != "or" && word != "and";
        let text: Vec<String> = std::iter::from_fn(|| self.take_word(is_plain)).collect();
        if !text.is_empty() {
            let number = words::number(&text.join(" ")).map(|number| Numeral::whole(&number.to_string()));
            return Ok(number.map_or_else(|| Expr::Text(text.join(" ")), Expr::Number));
        }
        let mut parts = vec![self.sum()?];
        while self.take(":").is_some() {
            parts.push(self.sum()?);
        }
        let mut expr = one_or(parts, Expr::Ratio);
        if let Some(scale) = self.take_word(|word| words::scale(word).is_some()).and_then(|word| words::scale(&word)) {
            let scale = Expr::number(BigRational::from_integer(scale.into()));
            expr = match (&expr, &scale) {
                (Expr::Number(a), Expr::Number(b)) => Expr::number(&a.value * &b.value),
                _ => Expr::Product(vec![expr, scale]),
            };
        }
        if self.take_word(|word| word == "percent").is_some() {
            expr = measured(expr, "%");
        }
        let mut unit = Vec::new();
        while let Some(word) = self.take_word(is_plain) {
            unit.push(word);
            self.unit_tail(&mut unit)?;
        }
        // In "n is odd" the words are the answer.
        if !unit.is_empty() && expr.has_variable() && !unit.iter().any(|w| words::unit(w).is_some() || w == "units") {
            return Err(Fault::Syntax);
        }
        Ok(if unit.is_empty() { expr } else { measured(expr, &words::signature(&unit).ok_or(Fault::Syntax)?) })
    }

    /// The `/s^2` of `m/s^2`.
    fn unit_tail(&mut self, unit: &mut Vec<String>) -> Result<()> {
        loop {
            match self.take("^/*") {
                Some('^') => unit.push(format!("^{}", self.script()?.parse::<i8>().map_err(|_| Fault::Syntax)?)),
                Some(mark) => {
                    unit.extend((mark == '/').then(|| "/".to_owned()));
                    match self.rest.pop() {
                        Some(Token::Word(name)) => unit.push(name),
                        Some(Token::Symbol(name)) if words::unit(&name).is_some() => unit.push(name),
                        _ => return Err(Fault::Syntax),
                    }
                }
                None => return Ok(()),
            }
        }
    }

    fn sum(&mut self) -> Result<Expr> {
        let mut terms = Vec::new();
        loop {
            terms.push(match self.take("+-±∓") {
                None if !terms.is_empty() => return Ok(one_or(terms, Expr::Sum)),
                None | Some('+') => self.product()?,
                Some(sign) => Expr::Signed(sign, Box::new(self.product()?)),
            });
        }
    }

    fn product(&mut self) -> Result<Expr> {
        let (depth, mut factors) = (self.depth, vec![self.factor()?]);
        loop {
            match self.take("*/") {
                Some('*') => factors.push(self.factor()?),
                Some(_) => {
                    self.deepen()?;
                    factors = vec![quotient(one_or(factors, Expr::Product), self.factor()?)];
                }
                // A numeral follows without a sign only after a bracket or a root: `2 3` and `x2` mean nothing.
                None if matches!(self.peek(0), Some(Token::Number(_))) => match factors.last() {
                    Some(Expr::Group(..) | Expr::Power(_)) => factors.push(self.factor()?),
                    _ => return Err(Fault::Syntax),
                },
                None if self.starts_factor() => factors.push(self.factor()?),
                None => break,
            }
        }
        self.depth = depth;
        Ok(one_or(factors, Expr::Product))
    }

    fn starts_factor(&self) -> bool {
        match self.peek(0) {
            Some(Token::Symbol(_) | Token::Function(_)) => true,
            Some(Token::Mark('|')) => self.bars == 0,
            Some(Token::Mark(mark)) => "({[⌊⌈⟦".contains(*mark),
            _ => false,
        }
    }

    fn factor(&mut self) -> Result<Expr> {
        let depth = self.depth;
        self.deepen()?;
        let mut expr = match self.take("-$€£") {
            Some('-') => Expr::Signed('-', Box::new(self.factor()?)),
            Some(sign) => measured(
                self.factor()?,
                if sign == '$' {
                    "dollar"
                } else if sign == '€' {
                    "euro"
                } else {
                    "lb"
                },
            ),
            None => self.primary()?,
        };
        while let Some(mark) = self.take("^!%°") {
            self.deepen()?;
            expr = match mark {
                '^' => power(expr, self.exponent()?),
                '!' => Expr::Call(if self.take("!").is_some() { "!!" } else { "!" }, vec![expr]),
                '%' => measured(expr, "%"),
                _ => {
                    self.rest.pop_if(|token| matches!(token, Token::Symbol(scale) if scale == "C" || scale == "F"));
                    measured(expr, "degree")
                }
            };
        }
        self.depth = depth;
        Ok(expr)
    }

    fn exponent(&mut self) -> Result<Expr> {
        self.deepen()?;
        if self.take("-").is_some() {
            return Ok(Expr::Signed('-', Box::new(self.exponent()?)));
        }
        let exponent = self.operand()?;
        Ok(if self.take("^").is_some() { power(exponent, self.exponent()?) } else { exponent })
    }

    /// A primary in which a numeral stands alone, so that `x^2\frac12` holds no mixed number.
    fn operand(&mut self) -> Result<Expr> {
        let depth = self.depth;
        self.deepen()?;
        let operand = match self.rest.pop_if(|token| matches!(token, Token::Number(_))) {
            Some(Token::Number(numeral)) => Expr::Number(numeral),
            _ => self.primary()?,
        };
        self.depth = depth;
        Ok(operand)
    }

    /// An argument as TeX reads it: without braces, one digit.
    fn argument(&mut self) -> Result<Expr> {
        if let Some(Token::Number(Numeral { digits: Some(digits), .. })) = self.peek(0)
            && digits.len() > 1
        {
            let (first, others) = (Numeral::whole(&digits[..1]), Numeral::whole(&digits[1..]));
            self.rest.pop();
            self.rest.push(Token::Number(others));
            return Ok(Expr::Number(first));
        }
        self.operand()
    }

    /// A subscript or a unit's exponent, as text.
    fn script(&mut self) -> Result<String> {
        let (braced, mut text) = (self.take("{").is_some(), String::new());
        while !(braced && self.take("}").is_some()) {
            match self.rest.pop() {
                Some(Token::Number(numeral)) => text += &numeral.value.to_string(),
                Some(Token::Symbol(name) | Token::Word(name) | Token::Unknown(name)) => text += &name,
                Some(Token::Mark(mark)) if mark == '∞' || braced && "+-,".contains(mark) => text.push(mark),
                _ => return Err(Fault::Syntax),
            }
            if !braced {
                break;
            }
        }
        Ok(text)
    }
}
