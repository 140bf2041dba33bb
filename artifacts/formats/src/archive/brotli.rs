//! Knows a Brotli stream, which has no magic, by the prefix codes that it starts with (RFC 7932, sections 3 and 9).
//!
//! The lengths of such a code must add up exactly, so other bytes do not give several in a row.

// No number here has more than 24 bits.
#![allow(clippy::arithmetic_side_effects)]

use std::ops::Range;

/// How many codes must be spelled out length by length. A library has three at least.
const SPELLED_CODES: usize = 3;
const BLOCK_COUNT_BITS: [usize; 26] =
    [2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 7, 8, 9, 10, 11, 12, 13, 24];
const LENGTH_ORDER: [usize; 18] = [1, 2, 3, 4, 0, 5, 17, 6, 16, 7, 8, 9, 10, 11, 12, 13, 14, 15];
const LENGTH_CODE: [(usize, usize); 6] = [(2, 0), (2, 3), (2, 4), (3, 2), (4, 1), (4, 5)];
/// All the room in a code, of which a length of `n` takes `WHOLE >> n`.
const WHOLE: usize = 1 << 15;

/// Lengths and their symbols, in order.
type Code = Vec<(usize, usize)>;

struct Stream<'a> {
    bytes: &'a [u8],
    unread: Range<usize>,
    spelled: usize,
}

/// The codes of a large file go on past its `head`.
pub fn is_brotli(head: &[u8], is_cut: bool) -> bool {
    let mut stream = Stream { bytes: head, unread: 0..head.len() * 8, spelled: 0 };
    (stream.header().is_some() || (is_cut && stream.unread.is_empty())) && stream.spelled >= SPELLED_CODES
}

impl Stream<'_> {
    fn header(&mut self) -> Option<()> {
        // The window, then whether the first block is the last, is empty, is metadata or is stored.
        if self.bits(1)? == 1 && self.bits(3)? == 0 {
            self.bits(3)?;
        }
        let is_last = self.bits(1)? == 1;
        let nibbles = (!is_last || self.bits(1)? == 0).then(|| self.bits(2))?.filter(|nibbles| *nibbles < 3)?;
        self.bits(16 + 4 * nibbles)?;
        (is_last || self.bits(1)? == 0).then_some(())?;
        let mut types = [0; 3];
        for count in &mut types {
            *count = self.count()?;
            if *count > 1 {
                let counts = self.code(*count + 2).and_then(|_| self.code(BLOCK_COUNT_BITS.len()))?;
                self.symbol(&counts).and_then(|symbol| self.bits(BLOCK_COUNT_BITS[symbol]))?;
            }
        }
        let (postfix, direct) = (self.bits(2)?, self.bits(4)?);
        self.unread.nth(2 * types[0] - 1)?;
        let (literals, distances) = (self.context_map(64 * types[0])?, self.context_map(4 * types[2])?);
        let codes = [(literals, 256), (types[1], 704), (distances, 16 + ((direct + 48) << postfix))];
        codes.into_iter().try_for_each(|(count, alphabet)| (0..count).try_for_each(|_| self.code(alphabet).map(drop)))
    }

    /// Gives how many codes it chooses among.
    fn context_map(&mut self, mut size: usize) -> Option<usize> {
        let trees = self.count()?;
        if trees > 1 {
            let runs = if self.bits(1)? == 1 { self.bits(4)? + 1 } else { 0 };
            let code = self.code(trees + runs)?;
            while size > 0 {
                let run = self.symbol(&code).map(|symbol| if symbol <= runs { symbol } else { 0 })?;
                size = size.checked_sub((1 << run) + self.bits(run)?)?;
            }
            self.bits(1)?;
        }
        Some(trees)
    }

    fn code(&mut self, alphabet: usize) -> Option<Code> {
        let skipped = self.bits(2)?;
        if skipped == 1 {
            let (count, width) = (self.bits(2)? + 1, (alphabet - 1).ilog2() as usize + 1);
            let symbols =
                (0..count).map(|_| self.bits(width).filter(|it| *it < alphabet)).collect::<Option<Vec<_>>>()?;
            let shape = if count == 4 { 3 + self.bits(1)? } else { count - 1 };
            let lengths = [[0; 4], [1; 4], [1, 2, 2, 0], [2; 4], [1, 2, 3, 3]][shape];
            return Some(sorted(lengths.into_iter().zip(symbols).collect()));
        }
        let used = |code: &Code| code.iter().map(|(length, _)| WHOLE >> length).sum::<usize>();
        let (mut order, mut lengths) = (LENGTH_ORDER.into_iter().skip(skipped), Code::new());
        while let Some(symbol) = order.next().filter(|_| used(&lengths) < WHOLE) {
            lengths.extend(Some((self.symbol(&LENGTH_CODE)?, symbol)).filter(|(length, _)| *length > 0));
        }
        // A lone symbol takes no bits.
        if let [(length, _)] = &mut lengths[..] {
            *length = 0;
        }
        let lengths = (used(&lengths) == WHOLE).then(|| sorted(lengths))?;
        let (mut code, mut next, mut previous, mut repeats) = (Code::new(), 0, 8, (0, 0usize));
        while used(&code) < WHOLE && next < alphabet {
            // 16 repeats the last length and 17 repeats zero. Several of one in a row multiply.
            let symbol = self.symbol(&lengths)?;
            let before = if repeats.0 == symbol && symbol > 15 { repeats.1 } else { 0 };
            let extra = symbol.saturating_sub(14);
            repeats =
                (symbol, if symbol > 15 { (before.saturating_sub(2) << extra) + self.bits(extra)? + 3 } else { 1 });
            previous = if (1..16).contains(&symbol) { symbol } else { previous };
            let symbols = next..(next + repeats.1 - before).min(alphabet + 1);
            next = symbols.end;
            code.extend(symbols.filter(|_| (1..=16).contains(&symbol)).map(|symbol| (previous, symbol)));
        }
        (used(&code) == WHOLE && next <= alphabet).then(|| self.spelled += 1).map(|()| sorted(code))
    }

    fn symbol(&mut self, code: &[(usize, usize)]) -> Option<usize> {
        // How far what was read lies past the word at hand.
        let (mut distance, mut read) = (0, 0);
        for &(length, symbol) in code {
            distance = (read..length).try_fold(distance, |distance, _| Some(distance << 1 | self.bits(1)?))?;
            if distance == 0 {
                return Some(symbol);
            }
            (distance, read) = (distance - 1, length);
        }
        None
    }

    /// From 1 to 256.
    fn count(&mut self) -> Option<usize> {
        if self.bits(1)? == 0 {
            Some(1)
        } else {
            self.bits(3).and_then(|width| Some((1 << width) + self.bits(width)? + 1))
        }
    }

    fn bits(&mut self, count: usize) -> Option<usize> {
        (0..count)
            .map(|place| self.unread.next().map(|at| usize::from(self.bytes[at / 8] >> (at % 8) & 1) << place))
            .sum()
    }
}

fn sorted(mut code: Code) -> Code {
    code.sort_unstable();
    code
}
