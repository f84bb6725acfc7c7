/// A Bloom filter of 32-bit tags, with 10 bits per tag and a false positive rate of about 2%.
///
/// All of a tag's bits are in one word, so a probe causes at most one cache miss. The word index is
/// monotonic in the tag, so sorted tags fill the filter sequentially.
pub(super) struct BloomFilter(Vec<u64>);

impl BloomFilter {
    pub(super) fn with_capacity(tags: u64) -> Self {
        Self(vec![0; (tags * 10 / 64 + 1) as usize])
    }

    pub(super) fn insert(&mut self, tag: u32) {
        let (word, bits) = self.locate_bits(tag);
        self.0[word] |= bits;
    }

    pub(super) fn may_contain(&self, tag: u32) -> bool {
        let (word, bits) = self.locate_bits(tag);
        self.0[word] & bits == bits
    }

    fn locate_bits(&self, tag: u32) -> (usize, u64) {
        let word = (u64::from(tag) * self.0.len() as u64) >> 32;
        let mixed = u64::from(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = [40, 46, 52, 58].map(|shift| 1 << (mixed >> shift & 63));
        (
            word as usize,
            bits.into_iter().fold(0, |mask, bit| mask | bit),
        )
    }
}
