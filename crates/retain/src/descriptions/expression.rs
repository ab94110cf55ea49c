//! The expressions in a description: those of C, over a container's fields.

use serde::Deserialize;

/// The longest expression. This also bounds the depth of every recursion over one.
const MAX_LEN: usize = 400;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Expression {
    Number(u64),
    /// A field or, failing that, a type.
    Name(String),
    /// `$T`: a type argument, or a type that is declared inside the container.
    Argument(String),
    Variable(Variable),
    Member(Box<[Expression; 2]>),
    Dereference(Box<Expression>),
    AddressOf(Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
    Cast(Box<[Expression; 2]>),
    SizeOf(Box<Expression>),
    AlignOf(Box<Expression>),
    /// A pointer as a number, to which bytes can be added.
    Address(Box<Expression>),
    /// The number of this many bytes at an address.
    Load(u64, Box<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    /// The container's address.
    This,
    Index,
    /// The pointer that is being followed.
    It,
    /// The bytes in the block that `It` points to, and the items that fit there.
    Size,
    Room,
    /// The minor version of the Rust compiler.
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitAnd,
    Equal,
    Unequal,
    ShiftLeft,
    ShiftRight,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
}

/// Each operator's spelling and precedence. A spelling comes before those that it starts with.
const OPERATORS: [(&str, Operator, u8); 17] = [
    ("||", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("|", Operator::BitOr, 3),
    ("&", Operator::BitAnd, 4),
    ("==", Operator::Equal, 5),
    ("!=", Operator::Unequal, 5),
    ("<<", Operator::ShiftLeft, 7),
    (">>", Operator::ShiftRight, 7),
    ("<=", Operator::AtMost, 6),
    (">=", Operator::AtLeast, 6),
    ("<", Operator::Less, 6),
    (">", Operator::Greater, 6),
    ("+", Operator::Add, 8),
    ("-", Operator::Subtract, 8),
    ("*", Operator::Multiply, 9),
    ("/", Operator::Divide, 9),
    ("%", Operator::Remainder, 9),
];

impl Operator {
    /// Works on signed words. Dividing by zero gives zero.
    #[inline]
    pub fn apply(self, left: u64, right: u64) -> u64 {
        let (a, b) = (left as i64, right as i64);
        (match self {
            Self::Or => (a != 0 || b != 0).into(),
            Self::And => (a != 0 && b != 0).into(),
            Self::BitOr => a | b,
            Self::BitAnd => a & b,
            Self::Equal => (a == b).into(),
            Self::Unequal => (a != b).into(),
            Self::ShiftLeft => a.wrapping_shl(b as u32),
            Self::ShiftRight => left.wrapping_shr(b as u32) as i64,
            Self::AtMost => (a <= b).into(),
            Self::AtLeast => (a >= b).into(),
            Self::Less => (a < b).into(),
            Self::Greater => (a > b).into(),
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide => a.checked_div(b).unwrap_or(0),
            Self::Remainder => a.checked_rem(b).unwrap_or(0),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }) as u64
    }
}

fn binary(operator: Operator, left: Expression, right: Expression) -> Expression {
    Expression::Binary(operator, [left, right].into())
}

impl Expression {
    /// The field that the expression starts from.
    pub fn first_field(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Member(parts) | Self::Binary(_, parts) | Self::Cast(parts) => {
                parts[0].first_field()
            }
            Self::Dereference(inner)
            | Self::AddressOf(inner)
            | Self::Address(inner)
            | Self::Load(_, inner) => inner.first_field(),
            _ => None,
        }
    }
}

/// The text that is left to parse.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn takes(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn lacks<T>(&self, what: &str) -> Result<T, String> {
        Err(match self.0.trim() {
            "" => format!("{what} is missing at the end"),
            rest => format!("{what} is missing before `{rest}`"),
        })
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.takes(token) { Ok(()) } else { self.lacks(&format!("`{token}`")) }
    }

    fn word(&mut self) -> Result<&'a str, String> {
        let text = self.0.trim_start();
        let mut rest = text;
        while let Some(next) = (rest.strip_prefix("::"))
            .or_else(|| rest.strip_prefix(|it: char| it.is_alphanumeric() || it == '_'))
        {
            rest = next;
        }
        self.0 = rest;
        Some(&text[..text.len() - rest.len()])
            .filter(|it| !it.is_empty())
            .map_or_else(|| self.lacks("a name or a number"), Ok)
    }

    fn choice(&mut self) -> Result<Expression, String> {
        let condition = self.operation(0)?;
        if !self.takes("?") {
            return Ok(condition);
        }
        let (yes, ()) = (self.choice()?, self.expect(":")?);
        Ok(Expression::Choice([condition, yes, self.choice()?].into()))
    }

    /// Parses operators whose precedence is above `floor`.
    fn operation(&mut self, floor: u8) -> Result<Expression, String> {
        let mut left = self.prefixed()?;
        while let Some(&(token, operator, precedence)) = OPERATORS
            .iter()
            .find(|it| self.0.trim_start().starts_with(it.0))
            .filter(|it| it.2 > floor)
        {
            self.takes(token);
            left = binary(operator, left, self.operation(precedence)?);
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Expression, String> {
        let Some(sign) = ["*", "&", "!", "-", "~"].into_iter().find(|sign| self.takes(sign)) else {
            return self.suffixed();
        };
        let operand = self.prefixed()?;
        Ok(match sign {
            "*" => Expression::Dereference(operand.into()),
            "&" => Expression::AddressOf(operand.into()),
            "!" => binary(Operator::Equal, operand, Expression::Number(0)),
            _ => binary(
                Operator::Subtract,
                Expression::Number(if sign == "-" { 0 } else { u64::MAX }),
                operand,
            ),
        })
    }

    fn suffixed(&mut self) -> Result<Expression, String> {
        let mut value = self.primary()?;
        loop {
            value = if self.takes(".") || self.takes("->") {
                let name = if self.takes("$") { Expression::Argument } else { Expression::Name };
                Expression::Member([value, name(self.word()?.into())].into())
            } else if self.takes("[") {
                let (index, ()) = (self.choice()?, self.expect("]")?);
                Expression::Dereference(binary(Operator::Add, value, index).into())
            } else {
                return Ok(value);
            };
        }
    }

    fn primary(&mut self) -> Result<Expression, String> {
        if self.takes("(") {
            let (inner, ()) = (self.choice()?, self.expect(")")?);
            return Ok(inner);
        } else if self.takes("'") {
            let (name, rest) = self.0.split_once('\'').ok_or("a closing `'` is missing")?;
            self.0 = rest;
            return Ok(Expression::Name(name.into()));
        } else if self.takes("$") {
            return Ok(Expression::Argument(self.word()?.into()));
        } else if self.takes("@") {
            return Ok(Expression::Variable(match self.word()? {
                "this" => Variable::This,
                "i" => Variable::Index,
                "it" => Variable::It,
                "size" => Variable::Size,
                "room" => Variable::Room,
                "rust" => Variable::Rust,
                other => {
                    return Err(format!(
                        "`@{other}` is none of @this, @i, @it, @size, @room and @rust"
                    ));
                }
            }));
        }
        let word = self.word()?;
        if word.starts_with(|it: char| it.is_ascii_digit()) {
            let number =
                word.strip_prefix("0x").map_or(word.parse(), |it| u64::from_str_radix(it, 16));
            number.map(Expression::Number).map_err(|_| format!("`{word}` is no number"))
        } else if self.takes("(") {
            self.call(word)
        } else {
            Ok(Expression::Name(word.into()))
        }
    }

    fn call(&mut self, function: &str) -> Result<Expression, String> {
        let first = self.choice()?;
        let mut second = || self.expect(",").and_then(|()| self.choice());
        let call = match function {
            "cast" => Expression::Cast([first, second()?].into()),
            "min" => binary(Operator::Min, first, second()?),
            "max" => binary(Operator::Max, first, second()?),
            "sizeof" => Expression::SizeOf(first.into()),
            "alignof" => Expression::AlignOf(first.into()),
            "address" => Expression::Address(first.into()),
            "u8" => Expression::Load(1, first.into()),
            "u32" => Expression::Load(4, first.into()),
            "u64" => Expression::Load(8, first.into()),
            _ => {
                return Err(format!(
                    "`{function}` is none of cast, min, max, sizeof, alignof, address, u8, u32 and u64"
                ));
            }
        };
        self.expect(")").map(|()| call)
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_LEN {
            return Err(format!("an expression may have at most {MAX_LEN} bytes"));
        }
        let mut parser = Parser(&text);
        let expression = parser.choice()?;
        if parser.0.trim().is_empty() { Ok(expression) } else { parser.lacks("an operator") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Expression, String> {
        text.to_owned().try_into()
    }

    #[test]
    fn operators_bind_as_in_c() {
        for (plain, bracketed) in [
            ("a - b - c * 2", "(a - b) - (c * 2)"),
            ("a >> 1 & 1 && !b || c <= d", "(((a >> 1) & 1) && (b == 0)) || (c <= d)"),
            ("a ? b : c ? 1 : 0x10", "a ? b : (c ? 1 : 16)"),
            ("*a->b[@i]", "*(*((a.b) + @i))"),
        ] {
            assert_eq!(parse(plain).unwrap(), parse(bracketed).unwrap(), "{plain}");
        }
    }

    #[test]
    fn an_error_says_what_is_missing_and_where() {
        assert_eq!(parse("a[1").unwrap_err(), "`]` is missing at the end");
        assert_eq!(parse("len cap").unwrap_err(), "an operator is missing before `cap`");
        assert_eq!(parse("a + ").unwrap_err(), "a name or a number is missing at the end");
        assert!(parse(&"(".repeat(100_000)).unwrap_err().contains("at most 400"));
    }
}
