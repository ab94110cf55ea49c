//! A description's expression, bound to one type's fields.

use super::names::arguments;
use crate::descriptions::{Expression, Operator, Variable};
use crate::types::{Known, Ty, Types};
use costscope_binary::Form;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    Constant(u64),
    /// The address of the value that is being looked into, plus this.
    Base(u64),
    /// The pointer that is being followed, plus this.
    It(u64),
    Index,
    Size,
    Room,
    Load(u64, Box<Formula>),
    Binary(Operator, Box<[Formula; 2]>),
    Choice(Box<[Formula; 3]>),
}

/// The values of a formula's variables.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub base: u64,
    pub it: u64,
    pub index: u64,
    pub size: u64,
    pub room: u64,
}

impl Formula {
    /// Gives nothing if `read`, which takes an address and a length, does.
    pub fn evaluate(
        &self,
        scope: &Scope,
        read: &mut impl FnMut(u64, u64) -> Option<u64>,
    ) -> Option<u64> {
        Some(match self {
            &Self::Constant(value) => value,
            &Self::Base(offset) => scope.base.wrapping_add(offset),
            &Self::It(offset) => scope.it.wrapping_add(offset),
            Self::Index => scope.index,
            Self::Size => scope.size,
            Self::Room => scope.room,
            Self::Load(len, address) => {
                let address = address.evaluate(scope, read)?;
                read(address, *len)?
            }
            Self::Binary(operator, sides) => {
                operator.apply(sides[0].evaluate(scope, read)?, sides[1].evaluate(scope, read)?)
            }
            Self::Choice(parts) => {
                let chosen = if parts[0].evaluate(scope, read)? != 0 { 1 } else { 2 };
                parts[chosen].evaluate(scope, read)?
            }
        })
    }

    pub fn binary(self, operator: Operator, right: Self) -> Self {
        match (self, operator, right) {
            (Self::Constant(a), _, Self::Constant(b)) => Self::Constant(operator.apply(a, b)),
            (Self::Base(a), Operator::Add, Self::Constant(b)) => Self::Base(a.wrapping_add(b)),
            (Self::It(a), Operator::Add, Self::Constant(b)) => Self::It(a.wrapping_add(b)),
            (left, Operator::Multiply | Operator::Divide, Self::Constant(1)) => left,
            (left, _, right) => Self::Binary(operator, [left, right].into()),
        }
    }

    pub fn plus(self, offset: u64) -> Self {
        self.binary(Operator::Add, Self::Constant(offset))
    }

    /// The address that the formula reads one word from, if that is all it does.
    pub fn loaded_from(&self) -> Option<&Self> {
        if let Self::Load(8, address) = self { Some(address) } else { None }
    }
}

/// What an expression stands for.
#[derive(Clone)]
enum Meaning {
    Number(Formula),
    /// An address, and what lies there unless that is `void`.
    Pointer(Formula, Option<Ty>),
    /// A value in memory, by its address.
    Place(Formula, Ty),
    Type(Option<Ty>),
}

/// Says which name could not be bound.
pub type Bound<T> = Result<T, String>;

/// Binds expressions to a container that lies at offset `at` in the value that is being compiled.
pub struct Binder<'a> {
    pub types: &'a mut Types,
    pub container: &'a Ty,
    pub at: u64,
    /// What `@it` points to.
    pub it: Option<Ty>,
    pub aliases: Option<&'a BTreeMap<String, Vec<Expression>>>,
}

impl Binder<'_> {
    pub fn number(&mut self, expression: &Expression) -> Bound<Formula> {
        Ok(self.scalar(expression, false)?.0)
    }

    /// An address, and the type there. A struct stands for the first pointer in it.
    pub fn pointer(&mut self, expression: &Expression) -> Bound<(Formula, Option<Ty>)> {
        let (address, pointee) = self.scalar(expression, true)?;
        Ok((address, pointee.flatten()))
    }

    /// The address and type of a value in memory.
    pub fn place(&mut self, expression: &Expression) -> Bound<(Formula, Ty)> {
        match self.bind(expression)? {
            Meaning::Place(address, ty) => Ok((address, ty)),
            _ => Err("`holds` and `&` need a field, or what a pointer leads to".into()),
        }
    }

    /// A type by its name, or that of a value. Gives nothing for `void`.
    pub fn ty(&mut self, expression: &Expression) -> Bound<Option<Ty>> {
        match self.bind(expression)? {
            Meaning::Type(ty) => Ok(ty),
            Meaning::Place(_, ty) => Ok(Some(ty)),
            _ => Err("a type is missing".into()),
        }
    }

    /// A value and, if it is a pointer, its pointee.
    fn scalar(
        &mut self,
        expression: &Expression,
        wants_pointer: bool,
    ) -> Bound<(Formula, Option<Option<Ty>>)> {
        let meaning = self.bind(expression)?;
        self.decay(meaning, wants_pointer)
    }

    fn decay(
        &mut self,
        meaning: Meaning,
        wants_pointer: bool,
    ) -> Bound<(Formula, Option<Option<Ty>>)> {
        let (address, ty) = match meaning {
            Meaning::Number(value) => return Ok((value, None)),
            Meaning::Pointer(address, to) => return Ok((address, Some(to))),
            Meaning::Place(address, ty) => (address, ty),
            // Only its type matters, as in `*$T.ptr`.
            Meaning::Type(ty) => (Formula::Constant(0), ty.ok_or("`void` has no value")?),
        };
        if let Form::Array { element, .. } = ty.form {
            return Ok((address, Some(Some(self.types.inner(&ty, element)))));
        }
        let is_scalar = |_: &mut Types, it: &Ty| {
            it.is_pointer() || matches!(it.form, Form::Number) && it.size > 0
        };
        let pointer = wants_pointer.then(|| self.types.first_leaf(&ty, Types::points_to_data));
        let leaf = pointer.flatten().or_else(|| self.types.first_leaf(&ty, is_scalar));
        let (offset, leaf) = leaf.ok_or_else(|| format!("{} has no number or pointer", ty.name))?;
        let pointee = leaf.is_pointer().then(|| self.types.pointee(&leaf));
        Ok((Formula::Load(leaf.size.min(8), address.plus(offset).into()), pointee))
    }

    fn this(&self) -> Meaning {
        Meaning::Place(Formula::Base(self.at), self.container.clone())
    }

    /// Looks for a field or a type argument, at any depth and then behind a pointer.
    fn member(&mut self, outer: Meaning, name: &Expression) -> Bound<Meaning> {
        let find = |types: &mut Types, outer: &Meaning| {
            let (address, ty) = match outer {
                Meaning::Place(address, ty) | Meaning::Pointer(address, Some(ty)) => (address, ty),
                Meaning::Type(Some(ty)) => (&Formula::Constant(0), ty),
                _ => return None,
            };
            match name {
                // gcc leaves out the parameters of some templates, but their names still have the arguments.
                Expression::Argument(name) if name.starts_with(|it: char| it.is_ascii_digit()) => {
                    let spelled =
                        *arguments(&ty.name).get(name.parse::<usize>().ok()?.checked_sub(1)?)?;
                    Some(Meaning::Type(Some(types.named(ty.id.file, spelled)?)))
                }
                Expression::Argument(name) => {
                    let has = |it: &Known| {
                        it.record().is_some_and(|it| it.arguments.iter().any(|it| it.0 == *name))
                    };
                    let owner =
                        if has(ty) { ty.clone() } else { types.search(ty, |_, it| has(it))?.1 };
                    Some(Meaning::Type(Some(types.argument(&owner, name)?)))
                }
                _ => {
                    let (offset, field) = types.field(ty, &[name.first_field()?])?;
                    Some(Meaning::Place(address.clone().plus(offset), field))
                }
            }
        };
        if let Some(found) = find(self.types, &outer) {
            return Ok(found);
        }
        let missing = match name {
            Expression::Argument(name) => format!("there is no type `${name}`"),
            _ => format!("there is no field `{}`", name.first_field().unwrap_or_default()),
        };
        let is_wrapper =
            matches!(&outer, Meaning::Place(_, ty) if ty.size == 8 && ty.id != self.container.id);
        let behind = self.decay(outer, true).ok().filter(|_| is_wrapper);
        behind
            .and_then(|(address, to)| find(self.types, &Meaning::Pointer(address, to?)))
            .ok_or(missing)
    }

    fn name(&mut self, expression: &Expression, name: &str) -> Bound<Meaning> {
        if name == "void" {
            return Ok(Meaning::Type(None));
        } else if let Some(choices) = self.aliases.and_then(|all| all.get(name)) {
            // An alias cannot use another, so none is circular.
            let aliases = self.aliases.take();
            let meaning = choices.iter().find_map(|it| self.bind(it).ok());
            self.aliases = aliases;
            return meaning.ok_or_else(|| format!("no choice for `{name}` fits"));
        }
        self.member(self.this(), expression).or_else(|missing| {
            let ty = self.types.named(self.container.id.file, name);
            ty.map(|ty| Meaning::Type(Some(ty))).ok_or(missing)
        })
    }

    /// Adds and subtracts as C does: in items, where pointers take part.
    fn operation(&mut self, operator: Operator, [left, right]: &[Expression; 2]) -> Bound<Meaning> {
        let ((left, pointee), (right, other)) =
            (self.scalar(left, false)?, self.scalar(right, false)?);
        let item = |to: &Option<Ty>| Formula::Constant(to.as_ref().map_or(1, |it| it.size.max(1)));
        Ok(match (pointee, operator, other) {
            (Some(to), Operator::Subtract, Some(_)) => {
                Meaning::Number(left.binary(operator, right).binary(Operator::Divide, item(&to)))
            }
            (Some(to), Operator::Add | Operator::Subtract, None) => Meaning::Pointer(
                left.binary(operator, right.binary(Operator::Multiply, item(&to))),
                to,
            ),
            _ => Meaning::Number(left.binary(operator, right)),
        })
    }

    fn bind(&mut self, expression: &Expression) -> Bound<Meaning> {
        let constant = |value| Meaning::Number(Formula::Constant(value));
        Ok(match expression {
            &Expression::Number(value) => constant(value),
            Expression::Name(name) => self.name(expression, name)?,
            Expression::Argument(_) => self.member(self.this(), expression)?,
            Expression::Variable(variable) => match variable {
                Variable::This => Meaning::Number(Formula::Base(self.at)),
                Variable::It => Meaning::Pointer(Formula::It(0), self.it.clone()),
                Variable::Index => Meaning::Number(Formula::Index),
                Variable::Size => Meaning::Number(Formula::Size),
                Variable::Room => Meaning::Number(Formula::Room),
                Variable::Rust => constant(self.container.rust.unwrap_or(0).into()),
            },
            Expression::Member(parts) => {
                let outer = self.bind(&parts[0])?;
                self.member(outer, &parts[1])?
            }
            Expression::Dereference(inner) if **inner == Expression::Variable(Variable::This) => {
                self.this()
            }
            Expression::Dereference(inner) => {
                let (address, to) = self.pointer(inner)?;
                Meaning::Place(address, to.ok_or("`*` and `[]` need a pointer with a type")?)
            }
            Expression::AddressOf(inner) => {
                let (address, ty) = self.place(inner)?;
                Meaning::Pointer(address, Some(ty))
            }
            Expression::Binary(operator, sides) => self.operation(*operator, sides)?,
            Expression::Choice(parts) => {
                let [condition, yes, no] = parts.each_ref().map(|part| self.number(part));
                Meaning::Number(Formula::Choice([condition?, yes?, no?].into()))
            }
            Expression::Cast(parts) => {
                Meaning::Pointer(self.pointer(&parts[0])?.0, self.ty(&parts[1])?)
            }
            Expression::SizeOf(inner) => constant(self.ty(inner)?.map_or(1, |it| it.size)),
            Expression::AlignOf(inner) => {
                constant(self.ty(inner)?.map_or(1, |it| self.types.align(&it)))
            }
            Expression::Address(inner) => Meaning::Number(self.pointer(inner)?.0),
            Expression::Load(len, inner) => {
                Meaning::Number(Formula::Load(*len, self.number(inner)?.into()))
            }
        })
    }
}
