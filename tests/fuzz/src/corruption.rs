//! Corruption of what a device tells its driver.

/// Bytes that replace some of what a device is yet to say on a channel.
pub(crate) struct Corruption<C> {
    pub(crate) channel: C,
    /// How many transfers on that channel pass intact first.
    pub(crate) skipped: u8,
    /// How many in a row are then corrupted. At least once.
    pub(crate) times: u8,
    pub(crate) offset: usize,
    pub(crate) bytes: Vec<u8>,
}

/// Applies to `said` the corruptions that are due on `channel`, and forgets those that are used up.
pub(crate) fn corrupt<C: PartialEq>(
    corruptions: &mut Vec<Corruption<C>>,
    channel: C,
    said: &mut [u8],
) {
    for corruption in corruptions.iter_mut().filter(|corruption| corruption.channel == channel) {
        if corruption.skipped > 0 {
            corruption.skipped -= 1;
            continue;
        }
        corruption.times -= 1;
        let start = corruption.offset % said.len();
        said[start..].iter_mut().zip(&corruption.bytes).for_each(|(byte, new)| *byte = *new);
    }
    corruptions.retain(|corruption| corruption.times > 0);
}
