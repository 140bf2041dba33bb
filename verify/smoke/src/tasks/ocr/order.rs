//! The order in which the app lists the pieces of text on a page: by column, then by line, then from the left.

/// A gap between columns is at least this share of all the text's width.
const GUTTER: f32 = 0.06;
/// Pieces of one line overlap by at least this share of the lower one's height.
const OVERLAP: f32 = 0.3;

/// Left, top, right and bottom, and what lies there.
type Piece<T> = ([f32; 4], T);

pub fn in_reading_order<T>(pieces: Vec<Piece<T>>) -> Vec<T> {
    columns(pieces).into_iter().flat_map(lines).flatten().map(|(_, it)| it).collect()
}

fn columns<T>(mut pieces: Vec<Piece<T>>) -> Vec<Vec<Piece<T>>> {
    pieces.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    let leftmost = pieces.first().map_or(0.0, |piece| piece.0[0]);
    let gutter = GUTTER * pieces.iter().map(|piece| piece.0[2] - leftmost).fold(1.0, f32::max);
    let (mut columns, mut reach) = (Vec::<Vec<_>>::new(), f32::MIN);
    for piece in pieces {
        let [left, _, right, _] = piece.0;
        match columns.last_mut() {
            Some(column) if left - reach < gutter => column.push(piece),
            _ => columns.push(vec![piece]),
        }
        reach = reach.max(right);
    }
    columns
}

/// Each piece joins the first line that it overlaps, which grows by it.
fn lines<T>(mut column: Vec<Piece<T>>) -> impl Iterator<Item = Vec<Piece<T>>> {
    column.sort_by(|a, b| a.0[1].total_cmp(&b.0[1]));
    let mut lines: Vec<([f32; 2], Vec<_>)> = Vec::new();
    for piece in column {
        let [_, top, _, bottom] = piece.0;
        let is_level =
            |[start, end]: [f32; 2]| end.min(bottom) - top >= OVERLAP * (end - start).min(bottom - top).max(1.0);
        match lines.iter_mut().find(|line| is_level(line.0)) {
            Some(([_, end], line)) => {
                *end = end.max(bottom);
                line.push(piece);
            }
            None => lines.push(([top, bottom], vec![piece])),
        }
    }
    lines.into_iter().map(|(_, mut line)| {
        line.sort_by(|a, b| (a.0[0] + a.0[2]).total_cmp(&(b.0[0] + b.0[2])));
        line
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_gap_parts_columns_and_a_narrow_one_only_words() {
        let page = |second: f32| {
            let piece = |left: f32, top: f32, name| ([left, top, left + 100.0, top + 20.0], name);
            let pieces = [(second, 30.0, 'd'), (0.0, 33.0, 'c'), (second, 0.0, 'b'), (0.0, 3.0, 'a')];
            String::from_iter(in_reading_order(pieces.map(|(left, top, name)| piece(left, top, name)).into()))
        };
        assert_eq!([page(110.0), page(120.0)], ["abcd", "acbd"]);
    }
}
