//! The size of one dimension: a constant, a bounded symbol, or an expression of those.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::Product;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

/// How many combinations of symbols are tried to find the range of a size that does not only rise.
const PROBES: usize = 4096;
/// Real sizes are written with a few factors, and so are all those of one shape.
const MOST_FACTORS: usize = 96;
/// Of the number of a tensor's elements, once it is multiplied out.
const MOST_TERMS: usize = 256;

/// A size that is known only when a method runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: Arc<str>,
    pub min: usize,
    pub max: usize,
}

/// A polynomial, as the coefficient of each sorted product, so that `2 * n` and `n + n` are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dim(BTreeMap<Vec<Factor>, i64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Factor {
    Symbol(Symbol),
    /// Rounded down.
    Quotient(Dim, i64),
    Min(Dim, Dim),
}

impl Dim {
    pub fn symbol(name: &str, min: usize, max: usize) -> Self {
        Self::factor(Factor::Symbol(Symbol { name: name.into(), min, max }))
    }

    /// Every `step`th size from `min` on. Its symbol counts the steps, so that a stride divides it exactly.
    pub fn stepped(name: &str, min: usize, max: usize, step: usize) -> Self {
        match max.saturating_sub(min) / step {
            0 => min.into(),
            steps => Self::symbol(name, min / step, min / step + steps) * &step.into() + (min % step).into(),
        }
    }

    /// Arithmetic on sizes passes through negative numbers.
    pub fn signed(value: i64) -> Self {
        Self::sum([(Vec::new(), value)])
    }

    pub fn as_signed(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.value(&|_| 0))
    }

    pub fn constant(&self) -> Option<usize> {
        self.as_signed()?.try_into().ok()
    }

    pub fn is_one(&self) -> bool {
        self.as_signed() == Some(1)
    }

    /// Its largest size.
    pub fn bound(&self) -> usize {
        self.range().1.max(0) as usize
    }

    /// Its least and its greatest value.
    pub fn range(&self) -> (i64, i64) {
        if self.rises() {
            return (self.value(&|symbol| symbol.min), self.value(&|symbol| symbol.max));
        }
        // What is left is a remainder, or a difference that goes one way. Their extremes lie near a symbol's ends.
        let symbols = Vec::from_iter(self.symbols());
        let each = (PROBES as f64).powf(1.0 / symbols.len() as f64) as usize;
        if each < 4 || self.complexity() > 4 * MOST_FACTORS {
            return self.enclosure();
        }
        let near_ends = |&&Symbol { min, max, .. }: &&Symbol| {
            Vec::from_iter(BTreeSet::from_iter((min..=max).take(each / 2).chain((min..=max).rev().take(each / 2))))
        };
        let sizes = Vec::from_iter(symbols.iter().map(near_ends));
        let at = |probe: usize| {
            self.value(&|symbol| {
                let place = symbols.partition_point(|other| *other < symbol);
                sizes[place][sizes[..place].iter().fold(probe, |rest, it| rest / it.len()) % sizes[place].len()]
            })
        };
        let probes = sizes.iter().map(Vec::len).product();
        (0..probes).map(at).fold((i64::MAX, i64::MIN), |(least, most), it| (least.min(it), most.max(it)))
    }

    /// What all its sizes lie apart by.
    pub fn step(&self) -> usize {
        self.terms().filter(|term| !term.0.is_empty()).fold(0, |step, (_, times)| gcd(step, times)).max(1) as usize
    }

    /// Whether the two are equal at every size, even if they are written differently.
    pub fn same(&self, other: &Self) -> bool {
        self == other || (self.clone() - other.clone()).range() == (0, 0)
    }

    /// Its size when each symbol has the given one.
    pub fn at(&self, size: &dyn Fn(&Symbol) -> usize) -> usize {
        self.value(size).max(0) as usize
    }

    pub fn value(&self, size: &dyn Fn(&Symbol) -> usize) -> i64 {
        let value = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => size(symbol) as i64,
            Factor::Quotient(dividend, divisor) => dividend.value(size).div_euclid(*divisor),
            Factor::Min(a, b) => a.value(size).min(b.value(size)),
        };
        let term = |(factors, times): (&[Factor], i64)| factors.iter().map(value).fold(times, i64::saturating_mul);
        self.terms().map(term).fold(0, i64::saturating_add)
    }

    /// Each product of the sum, with its coefficient.
    pub fn terms(&self) -> impl Iterator<Item = (&[Factor], i64)> {
        self.0.iter().map(|(factors, &times)| (&factors[..], times))
    }

    pub fn symbols(&self) -> BTreeSet<&Symbol> {
        let mut symbols = BTreeSet::new();
        self.visit(&mut |factor| symbols.extend(if let Factor::Symbol(it) = factor { Some(it) } else { None }));
        symbols
    }

    /// How many factors it takes to write.
    pub fn complexity(&self) -> usize {
        let mut count = 0;
        self.visit(&mut |_| count += 1);
        count
    }

    /// Whether a shape is simple enough to reckon with.
    pub fn are_plain(shape: &[Self]) -> bool {
        shape.iter().map(Self::complexity).sum::<usize>() <= MOST_FACTORS
            && shape.iter().map(|dim| dim.0.len().max(1)).fold(1, usize::saturating_mul) <= MOST_TERMS
    }

    pub fn lesser(self, other: Self) -> Self {
        match (other.clone() - self.clone()).range() {
            (0.., _) => self,
            (_, ..=0) => other,
            _ => Self::factor(if self < other { Factor::Min(self, other) } else { Factor::Min(other, self) }),
        }
    }

    pub fn greater(self, other: Self) -> Self {
        -(-self).lesser(-other)
    }

    /// If `divisor` is one of its factors.
    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        let leading = |dim: &Self| dim.0.clone().into_iter().max_by_key(|(factors, _)| factors.len());
        let (lower, below) = leading(divisor)?;
        let (mut rest, mut quotient) = (self.clone(), Self::default());
        for _ in 0..=MOST_TERMS {
            let Some((mut factors, times)) = leading(&rest) else { return Some(quotient) };
            for factor in &lower {
                factors.remove(factors.iter().position(|it| it == factor)?);
            }
            let part = Self::sum([(factors, times.checked_div(below).filter(|it| it * below == times)?)]);
            (rest, quotient) = (rest - part.clone() * divisor, quotient + part);
        }
        None
    }

    fn visit<'a>(&'a self, see: &mut dyn FnMut(&'a Factor)) {
        for factor in self.0.keys().flatten() {
            see(factor);
            match factor {
                Factor::Symbol(_) => {}
                Factor::Quotient(dividend, _) => dividend.visit(see),
                Factor::Min(a, b) => [a, b].into_iter().for_each(|it| it.visit(see)),
            }
        }
    }

    /// A range that holds its own, and is quick to find.
    fn enclosure(&self) -> (i64, i64) {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => (symbol.min as i64, symbol.max as i64),
            Factor::Quotient(dividend, divisor) => {
                let (least, most) = dividend.enclosure();
                (least.div_euclid(*divisor), most.div_euclid(*divisor))
            }
            Factor::Min(a, b) => {
                let (a, b) = (a.enclosure(), b.enclosure());
                (a.0.min(b.0), a.1.min(b.1))
            }
        };
        let product = |a: (i64, i64), b: (i64, i64)| {
            let mut corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
            corners.sort();
            (corners[0], corners[3])
        };
        let terms = self.terms().map(|(factors, times)| factors.iter().map(factor).fold((times, times), product));
        terms.fold((0, 0), |sum, term| (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1)))
    }

    /// Whether its form shows that it never falls as a symbol grows.
    fn rises(&self) -> bool {
        let rises = |factor: &Factor, is_alone: bool| {
            let part = |it: &Self| it.rises() && (is_alone || it.value(&|symbol| symbol.min) >= 0);
            match factor {
                Factor::Symbol(_) => true,
                Factor::Quotient(dividend, _) => part(dividend),
                Factor::Min(a, b) => part(a) && part(b),
            }
        };
        self.terms().all(|(factors, times)| factors.iter().all(|it| times > 0 && rises(it, factors.len() == 1)))
    }

    fn factor(factor: Factor) -> Self {
        Self::sum([(vec![factor], 1)])
    }

    fn sum(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let mut sum = BTreeMap::new();
        for (mut factors, times) in terms {
            factors.sort();
            let total: &mut i64 = sum.entry(factors).or_default();
            *total = total.saturating_add(times);
        }
        sum.retain(|_, times| *times != 0);
        Self(sum)
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::signed(size.try_into().unwrap_or(i64::MAX))
    }
}

impl Add for Dim {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::sum(self.0.into_iter().chain(other.0))
    }
}

impl Neg for Dim {
    type Output = Self;

    fn neg(self) -> Self {
        self * &Self::signed(-1)
    }
}

impl Sub for Dim {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul<&Self> for Dim {
    type Output = Self;

    fn mul(self, other: &Self) -> Self {
        Self::sum(
            self.terms().flat_map(|(a, m)| other.terms().map(move |(b, n)| ([a, b].concat(), m.saturating_mul(n)))),
        )
    }
}

impl<'a> Product<&'a Dim> for Dim {
    fn product<I: Iterator<Item = &'a Self>>(dims: I) -> Self {
        dims.fold(1.into(), Mul::mul)
    }
}

/// Rounds down, and leaves as little as it can under one quotient, so that equal sizes look alike.
impl Div<usize> for Dim {
    type Output = Self;

    fn div(mut self, divisor: usize) -> Self {
        let divisor = divisor as i64;
        let offset = self.0.remove(&Vec::new()).unwrap_or(0);
        let (whole, rest): (Vec<_>, Vec<_>) = self.0.into_iter().partition(|(_, times)| times % divisor == 0);
        let shrunk = |terms: Vec<(Vec<Factor>, i64)>, by: i64| Self::sum(terms.into_iter().map(|it| (it.0, it.1 / by)));
        let whole = shrunk(whole, divisor) + Self::signed(offset.div_euclid(divisor));
        let common = rest.iter().fold(divisor, |common, (_, times)| gcd(common, *times));
        let (offset, divisor) = (Self::signed(offset.rem_euclid(divisor) / common), divisor / common);
        let rest = shrunk(rest, common);
        let part = match Vec::from_iter(rest.terms())[..] {
            [] => Self::default(),
            [([Factor::Quotient(inner, by)], 1)] if by.checked_mul(divisor).is_some() => {
                (inner.clone() + offset * &Self::signed(*by)) / (by * divisor) as usize
            }
            _ => Self::factor(Factor::Quotient(rest.clone() + offset, divisor)),
        };
        let (least, most) = part.range();
        whole + if least == most { Self::signed(least) } else { part }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(Symbol { name, min, max }) => format!("{name}:{min}..{max}"),
            Factor::Quotient(dividend, divisor) => format!("(({dividend})/{divisor})"),
            Factor::Min(a, b) => format!("min({a}, {b})"),
        };
        let term = |(factors, times): (&Vec<Factor>, &i64)| {
            let times = (*times != 1 || factors.is_empty()).then(|| times.to_string());
            Vec::from_iter(times.into_iter().chain(factors.iter().map(factor))).join("*")
        };
        let terms = Vec::from_iter(self.0.iter().rev().map(term));
        if terms.is_empty() { f.write_str("0") } else { f.write_str(&terms.join("+").replace("+-", "-")) }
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

    #[test]
    fn strided_sizes_meet_however_they_were_reached() {
        let (n, halved) = (Dim::symbol("n", 1, 999), |size: Dim| (size - 1.into()) / 2 + 1.into());
        assert_eq!(halved(halved(halved(n.clone()))), (n.clone() + 7.into()) / 8);
        assert_eq!(halved(halved(n.clone() * &32.into())), n.clone() * &8.into());
        assert!(!(halved(n.clone()) * &2.into()).same(&n));
        assert!((halved(n.clone()) + n.clone() / 2).same(&n));
    }

    #[test]
    fn a_size_that_does_not_only_rise_has_its_true_range() {
        let n = Dim::symbol("n", 1, 480_000);
        assert_eq!(((n.clone() + 7.into()) / 8 * &8.into() - n.clone()).range(), (0, 7));
        assert_eq!((Dim::from(5) - n.clone()).greater(0.into()).range(), (0, 4));
        assert_eq!(n.clone().lesser(Dim::signed(i64::MAX)), n);
    }

    #[test]
    fn a_size_of_many_symbols_has_a_range_that_holds_it() {
        let symbol = |at: usize| Dim::symbol(&at.to_string(), 1, 10);
        let size = (0..20).fold(Dim::default(), |sum, at| sum + symbol(2 * at) / 2 - symbol(2 * at + 1));
        assert_eq!(size.range(), (-200, 80));
    }

    #[test]
    fn a_product_is_divided_by_its_factors_alone() {
        let (n, m) = (Dim::symbol("n", 1, 10), Dim::symbol("m", 2, 5));
        let (a, b) = (n.clone() + 1.into(), n.clone() * &m * &2.into() - 1.into());
        assert_eq!((a.clone() * &b).divided(&a), Some(b));
        assert_eq!([a.divided(&m), n.divided(&0.into())], [None, None]);
    }
}
