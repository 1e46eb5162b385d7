//! Numbers that pass for random.

/// A hash in which every bit of `value` stirs every bit of the result: SplitMix64's finaliser.
#[inline]
pub fn scatter(value: usize) -> u32 {
    let mut bits = value as u64;
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 32) as u32
}
