//! Damage to what a device tells its driver.

/// Bytes that replace some of what a device is yet to say on a channel.
pub(crate) struct Lie<C> {
    pub(crate) channel: C,
    /// How many times the device speaks the truth there first.
    pub(crate) skipped: u8,
    /// How many times in a row it is then told. At least once.
    pub(crate) times: u8,
    pub(crate) offset: usize,
    pub(crate) bytes: Vec<u8>,
}

/// Applies to `said` the lies that are due on `channel`, and forgets those that are used up.
pub(crate) fn distort<C: PartialEq>(lies: &mut Vec<Lie<C>>, channel: C, said: &mut [u8]) {
    for lie in lies.iter_mut().filter(|lie| lie.channel == channel) {
        if lie.skipped > 0 {
            lie.skipped -= 1;
            continue;
        }
        lie.times -= 1;
        let start = lie.offset % said.len();
        said[start..].iter_mut().zip(&lie.bytes).for_each(|(byte, lie)| *byte = *lie);
    }
    lies.retain(|lie| lie.times > 0);
}
