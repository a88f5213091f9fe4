//! A PS/2 keyboard with the US layout, or a BIOS's imitation of one.

use spin::Mutex;

use crate::clock;
use crate::register::OpenRegister;

pub(super) const IRQ: u8 = 1;

// SAFETY: these ports are the keyboard controller's, or nothing's.
const DATA: OpenRegister = unsafe { OpenRegister::port(0x60) };
// SAFETY: likewise. It gives the status, and takes commands.
const CONTROL: OpenRegister = unsafe { OpenRegister::port(0x64) };

const HAS_BYTE: u32 = 1 << 0;
const IS_BUSY: u32 = 1 << 1;
const FROM_MOUSE: u32 = 1 << 5;
const NO_CONTROLLER: u32 = 0xff;

const READ_MODE: u32 = 0x20;
const WRITE_MODE: u32 = 0x60;
const SUSPEND_KEYBOARD: u32 = 0xad;
const START_SCANNING: u32 = 0xf4;
const MODE_INTERRUPT: u32 = 1 << 0;
const MODE_SUSPENDED: u32 = 1 << 4;
const MODE_FIRST_SET: u32 = 1 << 6;

const TIMEOUT_MILLIS: u32 = 100;
/// More than a controller holds.
const MAX_BURST_BYTES: usize = 32;

const EXTENDED: u8 = 0xe0;
const RELEASED: u8 = 0x80;
/// By scan code, in the first set. The keypad always gives digits.
const PLAIN: &[u8] = b"\0\x001234567890-=\x08\tqwertyuiop[]\r\0asdfghjkl;'`\0\\zxcvbnm,./\0*\0 \
    \0\0\0\0\0\0\0\0\0\0\0\0\x00789-456+1230.";
const SHIFTED: &[u8] = b"\0\0!@#$%^&*()_+\x08\tQWERTYUIOP{}\r\0ASDFGHJKL:\"~\0|ZXCVBNM<>?";

/// Shared with the interrupt handler, so locked only with interrupts off.
static KEYS: Mutex<Option<Keys>> = Mutex::new(None);

/// Has the controller interrupt for each key. Returns whether there is a controller.
pub(super) fn open() -> bool {
    let status_is = |bit, is_set| {
        clock::wait_for(TIMEOUT_MILLIS, &mut || (CONTROL.read() & bit != 0) == is_set)
    };
    let send = |register: OpenRegister, value| {
        status_is(IS_BUSY, false).then(|| register.write(value)).is_some()
    };
    if CONTROL.read() == NO_CONTROLLER || !send(CONTROL, SUSPEND_KEYBOARD) {
        return false;
    }
    drain(&mut |_| {});
    let is_open = send(CONTROL, READ_MODE) && status_is(HAS_BYTE, true) && {
        let mode = DATA.read() & !MODE_SUSPENDED | MODE_INTERRUPT | MODE_FIRST_SET;
        send(CONTROL, WRITE_MODE) && send(DATA, mode) && send(DATA, START_SCANNING)
    };
    *KEYS.lock() = is_open.then(Keys::default);
    is_open
}

pub(super) fn is_open() -> bool {
    KEYS.lock().is_some()
}

/// Gives `typed` the characters that have come.
pub(super) fn receive(typed: &mut dyn FnMut(u8)) {
    if let Some(keys) = &mut *KEYS.lock() {
        drain(&mut |code| keys.decode(code).into_iter().for_each(&mut *typed));
    }
}

fn drain(scanned: &mut dyn FnMut(u8)) {
    for _ in 0..MAX_BURST_BYTES {
        let status = CONTROL.read();
        if status & HAS_BYTE == 0 {
            return;
        }
        let code = DATA.read() as u8;
        if status & FROM_MOUSE == 0 {
            scanned(code);
        }
    }
}

/// What earlier scan codes mean for the next.
#[derive(Default)]
struct Keys {
    is_extended: bool,
    shifts: [bool; 2],
    control: bool,
    caps_lock: bool,
}

impl Keys {
    fn decode(&mut self, code: u8) -> Option<u8> {
        let is_extended = core::mem::replace(&mut self.is_extended, code == EXTENDED);
        let (key, is_down) = (code & !RELEASED, code & RELEASED == 0);
        match (key, is_extended) {
            (0x1d, _) => self.control = is_down,
            (0x2a, false) => self.shifts[0] = is_down,
            (0x36, false) => self.shifts[1] = is_down,
            (0x3a, false) => self.caps_lock ^= is_down,
            // Of the extended keys, only the keypad's Enter and slash are characters.
            (_, false) | (0x1c | 0x35, true) if is_down => return self.character(key.into()),
            _ => {}
        }
        None
    }

    fn character(&self, key: usize) -> Option<u8> {
        let plain = *PLAIN.get(key).filter(|&&plain| plain != 0)?;
        let is_letter = plain.is_ascii_lowercase();
        if self.control {
            return is_letter.then_some(plain & 0x1f);
        }
        let is_shifted = self.shifts.contains(&true) ^ (is_letter && self.caps_lock);
        Some(*SHIFTED.get(key).filter(|_| is_shifted).unwrap_or(&plain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(codes: &[u8]) -> String {
        let mut keys = Keys::default();
        codes.iter().filter_map(|&code| keys.decode(code)).map(char::from).collect()
    }

    #[test]
    fn shift_caps_lock_and_control_change_what_a_key_gives() {
        assert_eq!(typed(&[0x1e, 0x9e, 0x2a, 0x1e, 0x02, 0x35, 0x39, 0xaa, 0x02]), "aA!? 1");
        assert_eq!(typed(&[0x3a, 0xba, 0x10, 0x0b, 0x36, 0x10]), "Q0q");
        assert_eq!(typed(&[0x1d, 0x2e, 0x02, 0x9d, 0x2e, 0x0e, 0x1c]), "\x03c\x08\r");
    }

    #[test]
    fn the_keypad_gives_digits_and_an_arrow_or_a_reply_nothing() {
        assert_eq!(typed(&[0x47, 0x53, 0xe0, 0x1c]), "7.\r");
        assert_eq!(typed(&[0xfa, 0xe0, 0x2a, 0xe0, 0x48, 0xe0, 0xc8, 0x01, 0x7f, 0x1e]), "a");
    }
}
