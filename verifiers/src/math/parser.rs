//! A recursive-descent parser from tokens to a tree. It takes the whole formula or none of it.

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
                Some('^') => unit.push(format!("^{}", self.script()?)),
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

    fn primary(&mut self) -> Result<Expr> {
        match self.rest.pop().ok_or(Fault::Syntax)? {
            Token::Number(numeral) => self.number(numeral),
            Token::Symbol(name) => self.symbol(name),
            Token::Function(name) => self.function(name),
            Token::Mark(mark) => self.bracket(mark),
            Token::Word(_) | Token::Unknown(_) => Err(Fault::Syntax),
        }
    }

    fn number(&mut self, numeral: Numeral) -> Result<Expr> {
        use Token::{Function, Mark, Number};
        if self.take("_").is_some() {
            let base = self.script()?;
            let number = Expr::Number(numeral);
            return Ok(if base == "10" { number } else { measured(number, &format!("_{base}")) });
        }
        // The tokens are in reverse here.
        let (top, bottom, length) = match &self.rest[..] {
            _ if numeral.digits.is_none() => return Ok(Expr::Number(numeral)),
            [.., Mark('}'), Number(b), Mark('{'), Mark('}'), Number(a), Mark('{'), Function("frac")] => {
                (a.clone(), b.clone(), 7)
            }
            [.., Number(b), Mark('/'), Number(a)] => (a.clone(), b.clone(), 3),
            [.., Number(Numeral { digits: Some(pair), .. }), Function("frac")] if pair.len() == 2 => {
                (Numeral::whole(&pair[..1]), Numeral::whole(&pair[1..]), 2)
            }
            [.., Mark('}'), Number(b), Mark('{'), Number(a), Function("frac")]
            | [.., Number(b), Mark('}'), Number(a), Mark('{'), Function("frac")] => (a.clone(), b.clone(), 5),
            [.., Number(b), Number(a), Function("frac")] => (a.clone(), b.clone(), 3),
            _ => return Ok(Expr::Number(numeral)),
        };
        // `2\frac{3}{2}` is a mixed number to some and a product to others.
        if top.digits.is_none() || bottom.digits.is_none() || top.value >= bottom.value {
            return Err(Fault::Syntax);
        }
        self.rest.truncate(self.rest.len() - length);
        Ok(Expr::number(numeral.value + top.value / bottom.value))
    }

    fn symbol(&mut self, mut name: String) -> Result<Expr> {
        if self.take("_").is_some() {
            name = format!("{name}_{}", self.script()?);
        }
        while self.take("'").is_some() {
            name.push('\'');
        }
        if name == "f" && self.take("(").is_some() {
            let arguments = self.list()?.1;
            return self.expect(")").map(|_| Expr::Call("f", arguments));
        }
        Ok(Expr::Symbol(name))
    }

    fn function(&mut self, name: &'static str) -> Result<Expr> {
        let whole = |digits| Expr::Number(Numeral::whole(digits));
        match name {
            "frac" => Ok(quotient(self.argument()?, self.argument()?)),
            "binom" => Ok(Expr::Call(name, vec![self.argument()?, self.argument()?])),
            "cbrt" => Ok(power(self.operand()?, quotient(whole("1"), whole("3")))),
            "sqrt" if self.take("[").is_some() => {
                let index = self.sum()?;
                self.expect("]")?;
                Ok(power(self.operand()?, quotient(whole("1"), index)))
            }
            "sqrt" => Ok(Expr::Call(name, vec![self.operand()?])),
            _ => self.application(name),
        }
    }

    /// `\sin^2 x`, `\log_2 8`, `\tan^{-1}(x)`.
    fn application(&mut self, name: &'static str) -> Result<Expr> {
        let base = match self.take("_") {
            Some(_) if self.peek(0) == Some(&Token::Number(Numeral::whole("10"))) => Some(self.operand()?),
            Some(_) => Some(self.argument()?),
            None => None,
        };
        let exponent = self.take("^").map(|_| self.argument()).transpose()?;
        let mut arguments = if self.take("(").is_some() {
            let arguments = self.list()?.1;
            self.expect(")")?;
            arguments
        } else {
            let braced = self.peek(0) == Some(&Token::Mark('{'));
            let mut factors = vec![if braced { self.operand()? } else { self.factor()? }];
            while !braced && matches!(self.peek(0), Some(Token::Symbol(_) | Token::Function("sqrt"))) {
                factors.push(self.factor()?);
            }
            vec![one_or(factors, Expr::Product)]
        };
        arguments.extend(base);
        let inverse = Expr::Signed('-', Box::new(Expr::Number(Numeral::whole("1"))));
        Ok(match (name, exponent) {
            (_, None) => Expr::Call(name, arguments),
            (_, Some(exponent)) if exponent != inverse => power(Expr::Call(name, arguments), exponent),
            ("sin", _) => Expr::Call("arcsin", arguments),
            ("cos", _) => Expr::Call("arccos", arguments),
            ("tan", _) => Expr::Call("arctan", arguments),
            _ => return Err(Fault::Syntax),
        })
    }

    fn bracket(&mut self, open: char) -> Result<Expr> {
        match open {
            '∞' | '∅' | 'ℝ' => Ok(Expr::Special(open)),
            '∠' => self.primary(),
            '⟦' => self.matrix(),
            '⦃' if self.take("⦄").is_some() => Ok(Expr::Special('∅')),
            '|' | '⌊' | '⌈' => {
                let (name, close) = if open == '|' {
                    ("abs", "|")
                } else if open == '⌊' {
                    ("floor", "⌋")
                } else {
                    ("ceil", "⌉")
                };
                self.bars += 1;
                let inner = self.sum()?;
                self.bars -= 1;
                self.expect(close).map(|_| Expr::Call(name, vec![inner]))
            }
            '(' | '[' | '{' | '⦃' | '⟨' => self.group(open),
            _ => Err(Fault::Syntax),
        }
    }

    fn group(&mut self, open: char) -> Result<Expr> {
        // `\{x | x > 2\}` is read as its condition.
        let builder = open == '⦃'
            && matches!((self.peek(0), self.peek(1)), (Some(Token::Symbol(_)), Some(Token::Mark('|' | ':'))));
        if builder {
            self.rest.truncate(self.rest.len() - 2);
        }
        let bars = std::mem::take(&mut self.bars);
        let (joiner, mut items) = self.list()?;
        if open == '{' && items.len() == 1 && self.take("⌸").is_some() {
            items = vec![Expr::Call("binom", vec![items.remove(0), self.sum()?])];
        }
        self.bars = bars;
        let close = self.expect(match open {
            '{' => "}",
            '⦃' => "⦄",
            '⟨' => "⟩",
            _ => ")]",
        })?;
        match (open, close, items.len()) {
            ('(', ']', 1 | 3..) | ('[', ')', 1 | 3..) => Err(Fault::Syntax),
            _ if builder && !items.iter().all(|item| matches!(item, Expr::Relation(..))) => Err(Fault::Syntax),
            _ if builder || joiner == Joiner::Or => Ok(joined(joiner, items)),
            ('{', _, 1) => Ok(items.remove(0)),
            ('{', ..) => Ok(Expr::Group('⦃', items, '⦄')),
            ('⟨', ..) => Ok(Expr::Group('(', items, ')')),
            _ => Ok(Expr::Group(open, items, close)),
        }
    }

    fn matrix(&mut self) -> Result<Expr> {
        let (mut rows, mut row) = (Vec::new(), Vec::new());
        loop {
            row.push(self.sum()?);
            let mark = self.expect("&⏎⟧")?;
            if mark != '&' {
                rows.push(std::mem::take(&mut row));
                if mark == '⟧' || self.take("⟧").is_some() {
                    return Ok(Expr::Matrix(rows));
                }
            }
        }
    }
}
