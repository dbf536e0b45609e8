//! Running totals of a list of numbers that keep changing: a Fenwick tree.

/// Counting from one, node `i` holds the sum of the `lowest_bit(i)` numbers that end at number `i`.
/// So each operation visits one node for each bit of an index.
#[derive(Default)]
pub(super) struct Sums(Vec<u128>);

impl Sums {
    pub(super) fn push(&mut self, value: u64) {
        let index = self.0.len();
        let covered = self.before(index) - self.before(index + 1 - lowest_bit(index + 1));
        self.0.push(covered + u128::from(value));
    }

    pub(super) fn add(&mut self, index: usize, change: i128) {
        let mut node = index + 1;
        while let Some(sum) = self.0.get_mut(node - 1) {
            *sum = sum.wrapping_add_signed(change);
            node += lowest_bit(node);
        }
    }

    /// The sum of the numbers before `index`.
    pub(super) fn before(&self, index: usize) -> u128 {
        let (mut node, mut sum) = (index, 0);
        while node > 0 {
            sum += self.0[node - 1];
            node -= lowest_bit(node);
        }
        sum
    }

    /// The index of the first number that is not zero.
    pub(super) fn first_nonzero(&self) -> Option<usize> {
        let mut zeros = 0;
        for bit in (0..=self.0.len().checked_ilog2()?).rev() {
            if self.0.get(zeros + (1 << bit) - 1) == Some(&0) {
                zeros += 1 << bit;
            }
        }
        (zeros < self.0.len()).then_some(zeros)
    }
}

fn lowest_bit(node: usize) -> usize {
    1 << node.trailing_zeros()
}
