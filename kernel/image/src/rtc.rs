//! The real-time clock of a PC (MC146818), which is taken to run on UTC.

use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::port::Port;

const INDEX_PORT: u16 = 0x70;
const DATA_PORT: u16 = 0x71;
/// Those of the year, the month, the day, the hour, the minute and the second.
const FIELDS: [u8; 6] = [9, 8, 7, 4, 2, 0];
const STATUS_A: u8 = 0x0a;
const STATUS_B: u8 = 0x0b;
const IS_UPDATING: u8 = 1 << 7;
const HAS_24_HOURS: u8 = 1 << 1;
const IS_BINARY: u8 = 1 << 2;
const AFTERNOON: u8 = 1 << 7;
/// An update takes 2 ms at most, and a try at least a microsecond.
const TRIES: usize = 4000;

fn register(index: u8) -> u8 {
    // SAFETY: reading these registers changes nothing, and the index leaves NMIs on. On a machine
    // without the clock, the ports read as all ones.
    without_interrupts(|| unsafe {
        Port::new(INDEX_PORT).write(index);
        Port::new(DATA_PORT).read()
    })
}

/// The year, and then its month, day, hour, minute and second, if the machine has such a clock. They
/// may make no date, as when its battery is flat.
pub fn real_time() -> Option<(u16, [u8; 5])> {
    let read = || (register(STATUS_A) & IS_UPDATING == 0).then(|| FIELDS.map(register));
    let fields = (0..TRIES).find_map(|_| read().filter(|&first| read() == Some(first)))?;
    Some(decode(fields, register(STATUS_B)))
}

fn decode(mut fields: [u8; 6], format: u8) -> (u16, [u8; 5]) {
    let is_afternoon = fields[3] & AFTERNOON != 0;
    fields[3] &= !AFTERNOON;
    if format & IS_BINARY == 0 {
        fields = fields.map(|digits| 10 * (digits >> 4) + (digits & 0xf));
    }
    if format & HAS_24_HOURS == 0 {
        fields[3] = fields[3] % 12 + 12 * u8::from(is_afternoon);
    }
    let [year, rest @ ..] = fields;
    (2000 + u16::from(year), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_the_same_time() {
        let expected = (2026, [12, 31, 12, 5, 59]);
        assert_eq!(decode([0x26, 0x12, 0x31, 0x12, 0x05, 0x59], HAS_24_HOURS), expected);
        assert_eq!(decode([26, 12, 31, 12 | AFTERNOON, 5, 59], IS_BINARY), expected);
        assert_eq!(decode([0x26, 0x12, 0x31, 0x12, 0x05, 0x59], 0).1[2], 0);
    }
}
