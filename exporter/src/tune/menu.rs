//! What each matrix would cost in each form, and the best mix of those: a knapsack with one item from each class.

use modelcut_manifests::Precision;
use modelcut_manifests::tuning::Aim;

/// The allowed loss is dealt out in so many equal parts.
const PARTS: usize = 1 << 13;
/// What a share of the size counts for, beside the same share of the time. It keeps a table, whose form costs no
/// time, from growing for nothing. It is raised by these steps until a file is small enough.
const SIZE_WEIGHTS: (f64, f64, i32) = (0.02, 1.5, 20);

/// Of one matrix in one form, or of a whole mix.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub bytes: u64,
    /// Milliseconds, or whatever grows as those do.
    pub time: f64,
    pub loss: f64,
}

/// For each matrix, its forms.
pub struct Menu(pub Vec<Vec<(Precision, Cost)>>);

/// For each matrix, the place of one of its forms.
pub type Mix = Vec<usize>;

impl Menu {
    pub fn forms<'a>(&'a self, mix: &'a Mix) -> impl Iterator<Item = (Precision, Cost)> + 'a {
        self.0.iter().zip(mix).map(|(forms, &place)| forms[place])
    }

    pub fn cost(&self, mix: &Mix) -> Cost {
        self.forms(mix).fold(Cost::default(), |sum, (_, it)| Cost {
            bytes: sum.bytes + it.bytes,
            time: sum.time + it.time,
            loss: sum.loss + it.loss,
        })
    }

    /// Each matrix that has a choice in this form, if all of those have it.
    pub fn uniform(&self, form: Precision) -> Option<Mix> {
        self.0.iter().map(|forms| forms.iter().position(|it| it.0 == form || forms.len() == 1)).collect()
    }

    /// Each matrix in the form that has the least of something.
    pub fn least(&self, of: impl Fn(&Cost) -> f64) -> Mix {
        let least = |forms: &Vec<(Precision, Cost)>| {
            let values = forms.iter().map(|(_, cost)| of(cost)).enumerate();
            values.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place)
        };
        self.0.iter().map(least).collect()
    }

    /// The fastest or the smallest that loses no more than `loss` and takes no more than `bytes`.
    pub fn best(&self, aim: Aim, loss: f64, bytes: u64) -> Option<Mix> {
        let fits = |mix: &Mix| self.cost(mix).bytes <= bytes;
        let smallest = self.cheapest(loss, |cost| cost.bytes as f64).filter(fits)?;
        let (Cost { bytes: size, time, .. }, (first, factor, steps)) = (self.cost(&smallest), SIZE_WEIGHTS);
        let weights =
            (0..steps).map(|step| first * factor.powi(step) * time / size as f64).filter(|_| aim == Aim::Speed);
        let mut faster =
            weights.filter_map(|weight| self.cheapest(loss, |cost| cost.time + weight * cost.bytes as f64));
        let mut mix = faster.find(fits).unwrap_or(smallest);
        while aim == Aim::Speed
            && let Some(faster) = self.one_faster(&mix, loss, bytes)
        {
            mix = faster;
        }
        Some(mix)
    }

    /// Matrices that are alike all change at one weight of size, which can leave much of `bytes` unused.
    fn one_faster(&self, mix: &Mix, loss: f64, bytes: u64) -> Option<Mix> {
        let (now, mut best) = (self.cost(mix), None);
        for (matrix, (_, old)) in self.forms(mix).enumerate() {
            for (place, (_, new)) in self.0[matrix].iter().enumerate() {
                let fits = now.bytes - old.bytes + new.bytes <= bytes && now.loss - old.loss + new.loss <= loss;
                let gain = (old.time - new.time) / new.bytes.saturating_sub(old.bytes).max(1) as f64;
                if fits && gain > best.map_or(0.0, |(gain, _, _)| gain) {
                    best = Some((gain, matrix, place));
                }
            }
        }
        best.map(|(_, matrix, place)| [&mix[..matrix], &[place], &mix[matrix + 1..]].concat())
    }

    fn cheapest(&self, loss: f64, price: impl Fn(&Cost) -> f64) -> Option<Mix> {
        let parts = |cost: &Cost| (cost.loss / loss * PARTS as f64).round() as usize;
        // For each number of parts, the lowest price of the matrices so far, and the form of each that led there.
        let (mut prices, mut choices) = (vec![0.0; PARTS + 1], Vec::new());
        for forms in &self.0 {
            let (mut next, mut chosen) = (vec![f64::INFINITY; PARTS + 1], vec![0; PARTS + 1]);
            for (place, (_, cost)) in (0u8..).zip(forms) {
                let (own, places) = (price(cost), next.iter_mut().zip(&mut chosen).skip(parts(cost)));
                for ((best, chosen), before) in places.zip(&prices) {
                    if before + own < *best {
                        (*best, *chosen) = (before + own, place);
                    }
                }
            }
            prices = next;
            choices.push(chosen);
        }
        prices[PARTS].is_finite().then(|| {
            let (mut mix, mut left) = (vec![0; self.0.len()], PARTS);
            for (matrix, chosen) in choices.iter().enumerate().rev() {
                mix[matrix] = chosen[left].into();
                left -= parts(&self.0[matrix][mix[matrix]].1);
            }
            mix
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn menu(matrices: &[[(u64, u8, u8); 3]]) -> Menu {
        let form = |(bytes, time, loss): (u64, u8, u8)| {
            (Precision::Int8, Cost { bytes, time: time.into(), loss: loss.into() })
        };
        Menu(matrices.iter().map(|forms| forms.map(form).to_vec()).collect())
    }

    #[test]
    fn speed_is_bought_with_size_only_as_far_as_the_size_allows() {
        // As a layer is by row, in groups, and in int8.
        let menu = menu(&[[(40, 5, 9), (45, 11, 4), (80, 7, 0)]; 2]);
        let cost = |aim, bytes| menu.best(aim, 8.0, bytes).map(|mix| menu.cost(&mix)).map(|it| (it.bytes, it.time));
        assert_eq!(
            [200, 130, 100, 89].map(|it| cost(Aim::Speed, it)),
            [Some((160, 14.0)), Some((125, 18.0)), Some((90, 22.0)), None]
        );
        assert_eq!(cost(Aim::Size, 200), Some((90, 22.0)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_mix_within_the_loss_is_smaller(matrices in prop::array::uniform4(prop::array::uniform3((1..99u64, 1..99u8, 0..20u8)))) {
            let menu = menu(&matrices);
            let all = (0..81).map(|number| menu.cost(&[1, 3, 9, 27].map(|unit| number / unit % 3).to_vec()));
            let smallest = all.filter(|cost| cost.loss <= 32.0).map(|cost| cost.bytes).min();
            prop_assert_eq!(menu.best(Aim::Size, 32.0, u64::MAX).map(|mix| menu.cost(&mix).bytes), smallest);
        }
    }
}
