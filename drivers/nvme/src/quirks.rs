//! Drives that are known to break the specification in a way that matters here.

use core::time::Duration;

/// What must be done differently for one kind of drive.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks {
    /// How long its registers must be left alone after CC.EN has been cleared.
    pub(crate) reset_pause: Duration,
    /// It offers Write Zeroes, which does not work.
    pub(crate) has_bad_write_zeroes: bool,
    /// It acknowledges a write with FUA that is still in its cache.
    pub(crate) ignores_fua: bool,
    /// The size of its queues if CAP.MQES reads as zero.
    pub(crate) hidden_queue_entries: usize,
    /// It fails with more than one command at a time.
    pub(crate) is_serial: bool,
    /// How much longer than others it must be left alone after a function level reset.
    pub(crate) function_reset_pause: Duration,
    /// It may not come back from a function level reset that finds it enabled.
    pub(crate) must_stop_before_function_reset: bool,
}

const RESET_PAUSE: Duration = Duration::from_millis(2300);
const FUNCTION_RESET_PAUSE: Duration = Duration::from_millis(250);

impl Quirks {
    /// By the drive's PCI identity. But for FUA, these are the drives that Linux 6.12 knows to need them.
    pub(crate) fn of(vendor: u16, device: u16) -> Self {
        const SAMSUNG_PM1725: (u16, u16) = (0x144d, 0xa821);
        const SAMSUNG_PM1725A: (u16, u16) = (0x144d, 0xa822);
        let id = (vendor, device);
        let is_pm1725 = matches!(id, SAMSUNG_PM1725 | SAMSUNG_PM1725A);
        // Seagate, HGST and Memblaze.
        let needs_pause = is_pm1725
            || matches!(id, (0x1bb1, 0x0100) | (0x1c58, 0x0003 | 0x0023) | (0x1c5f, 0x0540));
        Self {
            reset_pause: if needs_pause { RESET_PAUSE } else { Duration::ZERO },
            has_bad_write_zeroes: matches!(
                id,
                SAMSUNG_PM1725A
                    | (0x144d, 0xa809 | 0xa80b)
                    | (0x15b7, 0x2001)
                    | (0x1987, 0x5019 | 0x5021)
                    | (0x1c5c, 0x1504 | 0x1d59)
                    | (0x1cc4, 0x6302 | 0x6303)
                    | (0x1d97, 0x2263)
                    | (0x2646, 0x5016 | 0x5018 | 0x501a | 0x501b | 0x501e | 0x502f)
                    | (0x8086, 0x5845 | 0xf1a5)
            ),
            // QEMU's drive, under either of its identities.
            ignores_fua: matches!(id, (0x1b36, 0x0010) | (0x8086, 0x5845)),
            hidden_queue_entries: if is_pm1725 { 64 } else { 0 },
            is_serial: matches!(id, (0x106b, 0x2001) | (0x1217, 0x8760)),
            // Intel DC P3700 and P4510, and Solidigm P44 Pro.
            function_reset_pause: match id {
                (0x8086, 0x0953 | 0x0a54) | (0x025e, 0xf1ac) => FUNCTION_RESET_PAUSE,
                _ => Duration::ZERO,
            },
            // Samsung SM961 and PM961.
            must_stop_before_function_reset: id == (0x144d, 0xa804),
        }
    }
}
