//! Multiplies fixed points by public scalars, with signed Lim-Lee comb tables.
//!
//! An odd number below 2^n is a sum of n terms ±2^i. A comb reads `teeth` evenly spaced signs at
//! once, and its table stores the sum for each sign pattern. The algorithm is not constant-time, so
//! use it only for verification.

use curve25519_dalek::{EdwardsPoint, Scalar};

/// Every shape covers scalars below 2^252. Only one reduced scalar in 2^127 is larger.
const SCALAR_BITS: usize = 252;

/// The maximum point count of a prefetched table. One multiplication reads a large part of such a
/// table.
const MAX_PREFETCHED: usize = 64;

/// The layout of a table. One multiplication takes `blocks * columns` additions and
/// `columns - 1` doublings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub teeth: usize,
    pub blocks: usize,
    /// A multiple of 3, since the table is built by multiplying by 8.
    pub columns: usize,
}

impl Shape {
    /// Returns the number of points in a table. A pattern and its negation share one point.
    pub(super) const fn point_count(self) -> usize {
        self.blocks << (self.teeth - 1)
    }

    const fn bit_count(self) -> usize {
        self.teeth * self.blocks * self.columns
    }
}

/// The precomputed table of one point.
pub(super) struct Comb {
    shape: Shape,
    point: EdwardsPoint,
    /// For each block, the sums in which the top tooth is positive. Bit `i` of the index is set
    /// if tooth `i` is.
    sums: Box<[EdwardsPoint]>,
}

/// A point to add or subtract, before the doublings of its column.
pub(super) struct Term {
    point: EdwardsPoint,
    column: usize,
    is_negative: bool,
}

impl Comb {
    pub(super) fn new(point: EdwardsPoint, shape: Shape) -> Self {
        let next_tooth = |tooth: EdwardsPoint| {
            (0..shape.columns / 3).fold(tooth, |tooth, _| tooth.mul_by_cofactor())
        };
        let mut teeth = vec![point];
        for index in 1..shape.teeth * shape.blocks {
            teeth.push(next_tooth(teeth[index - 1]));
        }
        let mut sums = Vec::with_capacity(shape.point_count());
        for block in teeth.chunks_exact(shape.teeth) {
            let (lower, top, start) = (
                &block[..shape.teeth - 1],
                block[shape.teeth - 1],
                sums.len(),
            );
            sums.push(lower.iter().fold(top, |sum, tooth| sum - tooth));
            for tooth in lower {
                let from_minus_to_plus = tooth + tooth;
                for index in start..sums.len() {
                    sums.push(sums[index] + from_minus_to_plus);
                }
            }
        }
        Self {
            shape,
            point,
            sums: sums.into(),
        }
    }

    /// Returns the signs of `scalar | 1`, with a set bit for plus, or `None` if `scalar` is too
    /// large.
    fn recode_signs(&self, scalar: &Scalar) -> Option<[u64; 5]> {
        let mut limbs = [0; 6];
        for (limb, bytes) in limbs.iter_mut().zip(scalar.as_bytes().as_chunks().0) {
            *limb = u64::from_le_bytes(*bytes);
        }
        let mut signs = std::array::from_fn(|index| limbs[index] >> 1 | limbs[index + 1] << 63);
        let top = self.shape.bit_count() - 1;
        signs[top / 64] |= 1 << (top % 64);
        (limbs[3] >> (SCALAR_BITS % 64) == 0).then_some(signs)
    }

    fn push_column(&self, signs: &[u64; 5], column: usize, terms: &mut Vec<Term>) {
        let Shape { teeth, columns, .. } = self.shape;
        let half = 1 << (teeth - 1);
        for (block, sums) in self.sums.chunks_exact(half).enumerate() {
            let pattern = (0..teeth).fold(0, |pattern, tooth| {
                let bit = (block * teeth + tooth) * columns + column;
                pattern | ((signs[bit / 64] >> (bit % 64)) as usize & 1) << tooth
            });
            let is_negative = pattern & half == 0;
            let index = if is_negative { !pattern } else { pattern } & (half - 1);
            terms.push(Term {
                point: sums[index],
                column,
                is_negative,
            });
        }
    }
}

/// Returns the sum of two products with shared doublings, or `None` if a scalar is 2^252 or more.
///
/// The scalars are used as integers, so the result is exact for points of any order. `terms` is
/// scratch space.
pub(super) fn sum_of_products(
    products: [(&Comb, &Scalar); 2],
    terms: &mut Vec<Term>,
) -> Option<EdwardsPoint> {
    let [(first_comb, first_scalar), (second_comb, second_scalar)] = products;
    let signed = [
        (first_comb, first_comb.recode_signs(first_scalar)?),
        (second_comb, second_comb.recode_signs(second_scalar)?),
    ];
    for (comb, _) in products
        .iter()
        .filter(|(comb, _)| comb.sums.len() <= MAX_PREFETCHED)
    {
        // With thousands of keys in use, a key's table is not in the CPU cache. A sequential read
        // prefetches it faster than random accesses load it.
        std::hint::black_box(comb.sums.to_vec());
    }
    // All points are copied before any is added, so that their cache misses overlap.
    terms.clear();
    for column in (0..first_comb.shape.columns.max(second_comb.shape.columns)).rev() {
        for (comb, signs) in signed
            .iter()
            .filter(|(comb, _)| column < comb.shape.columns)
        {
            comb.push_column(signs, column, terms);
        }
    }
    for (comb, scalar) in products {
        if scalar.as_bytes()[0] & 1 == 0 {
            terms.push(Term {
                point: comb.point,
                column: 0,
                is_negative: true,
            });
        }
    }

    let (first, rest) = terms.split_first()?;
    let mut sum = if first.is_negative {
        -first.point
    } else {
        first.point
    };
    let mut column = first.column;
    for term in rest {
        if term.column < column {
            (sum, column) = (sum + sum, term.column);
        }
        match term.is_negative {
            true => sum -= &term.point,
            false => sum += &term.point,
        }
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::{ED25519_BASEPOINT_POINT as BASE, EIGHT_TORSION};

    use super::*;
    use crate::format::verifier::{BASE_SHAPE, cache::TIERS};

    #[test]
    fn every_shape_computes_exact_products_with_torsion() {
        let mut rng = fastrand::Rng::with_seed(2);
        let base = Comb::new(BASE, BASE_SHAPE);
        let repeated_bytes = [0x00, 0x55, 0x7f, 0x80, 0xfe, 0xff].map(|byte| {
            Scalar::from_bytes_mod_order(std::array::from_fn(
                |index| if index < 31 { byte } else { 0x0f },
            ))
        });
        let random =
            (0..60).map(|_| Scalar::from_bytes_mod_order(std::array::from_fn(|_| rng.u8(..))));
        let scalars: Vec<_> = [Scalar::ZERO, Scalar::ONE]
            .into_iter()
            .chain(repeated_bytes)
            .chain(random)
            .collect();
        for shape in TIERS.map(|tier| tier.shape) {
            assert!(shape.bit_count() >= SCALAR_BITS && shape.columns % 3 == 0);
            let point = BASE * scalars[9] + EIGHT_TORSION[1];
            let comb = Comb::new(point, shape);
            for (s, k) in scalars.iter().zip(scalars.iter().rev()) {
                let sum = sum_of_products([(&base, s), (&comb, k)], &mut Vec::new());
                assert_eq!(sum, Some(BASE * s + point * k));
            }
            let too_large = [(&base, &Scalar::ONE), (&comb, &-Scalar::ONE)];
            assert_eq!(sum_of_products(too_large, &mut Vec::new()), None);
        }
    }
}
