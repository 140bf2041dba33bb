//! The size of one dimension: a constant, a bounded symbol, or an expression of those.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Div, Mul};
use std::sync::Arc;

/// A size that is known only when a method runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: Arc<str>,
    pub min: usize,
    pub max: usize,
}

/// A polynomial, as the coefficient of each sorted product, so that `2 * n` and `n + n` are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dim(BTreeMap<Vec<Factor>, i64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Factor {
    Symbol(Symbol),
    /// Rounded down.
    Quotient(Dim, i64),
}

impl Dim {
    pub fn symbol(name: &str, min: usize, max: usize) -> Self {
        Self::sum([(vec![Factor::Symbol(Symbol { name: name.into(), min, max })], 1)])
    }

    pub fn constant(&self) -> Option<usize> {
        self.0.keys().all(Vec::is_empty).then(|| self.bound())
    }

    /// Its largest size. No operation makes a size that falls as a symbol grows.
    pub fn bound(&self) -> usize {
        self.at(&|symbol| symbol.max)
    }

    /// Its size when each symbol has the given one.
    pub fn at(&self, size: &dyn Fn(&Symbol) -> usize) -> usize {
        let value = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => size(symbol) as i64,
            Factor::Quotient(dividend, divisor) => dividend.at(size) as i64 / divisor,
        };
        self.0.iter().map(|(factors, times)| times * factors.iter().map(value).product::<i64>()).sum::<i64>() as usize
    }

    fn sum(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let mut sum = BTreeMap::new();
        for (mut factors, times) in terms {
            factors.sort();
            *sum.entry(factors).or_default() += times;
        }
        sum.retain(|_, times| *times != 0);
        Self(sum)
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::sum([(Vec::new(), size as i64)])
    }
}

impl Add for Dim {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::sum(self.0.into_iter().chain(other.0))
    }
}

impl Mul<&Self> for Dim {
    type Output = Self;

    fn mul(self, other: &Self) -> Self {
        Self::sum(self.0.iter().flat_map(|(a, m)| other.0.iter().map(move |(b, n)| ([&a[..], b].concat(), m * n))))
    }
}

impl Div<usize> for Dim {
    type Output = Self;

    fn div(self, divisor: usize) -> Self {
        let divisor = divisor as i64;
        match self.0.iter().all(|(factors, times)| factors.is_empty() || times % divisor == 0) {
            true => Self::sum(self.0.into_iter().map(|(factors, times)| (factors, times.div_euclid(divisor)))),
            false => Self::sum([(vec![Factor::Quotient(self, divisor)], 1)]),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(Symbol { name, min, max }) => format!("{name}:{min}..{max}"),
            Factor::Quotient(dividend, divisor) => format!("(({dividend})/{divisor})"),
        };
        let term = |(factors, times): (&Vec<Factor>, &i64)| {
            let times = (*times != 1 || factors.is_empty()).then(|| times.to_string());
            Vec::from_iter(times.into_iter().chain(factors.iter().map(factor))).join("*")
        };
        let terms = Vec::from_iter(self.0.iter().rev().map(term));
        if terms.is_empty() { f.write_str("0") } else { f.write_str(&terms.join("+")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_expressions_are_equal_however_they_were_built() {
        let (n, m) = (Dim::symbol("n", 1, 10), Dim::symbol("m", 2, 5));
        assert_eq!(n.clone() + n.clone(), n.clone() * &2.into());
        assert_eq!((n.clone() + 1.into()) * &m, m.clone() + m.clone() * &n);
        assert_eq!((n.clone() * &6.into() + 5.into()) / 6, n);
        assert_ne!(n.clone() / 2 * &2.into(), n);
        assert_eq!([(Dim::from(7) / 2).constant(), Dim::from(0).constant(), n.constant()], [Some(3), Some(0), None]);
    }

    #[test]
    fn a_strided_size_has_its_bounds_and_its_text() {
        let columns = (Dim::symbol("width", 8, 320) + 3.into()) / 8 * &48.into();
        assert_eq!([columns.at(&|symbol| symbol.min), columns.at(&|_| 13), columns.bound()], [48, 96, 1920]);
        assert_eq!(columns.to_string(), "48*((width:8..320+3)/8)");
    }
}
