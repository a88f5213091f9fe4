//! What a drive says about its own state.

/// A drive's health and wear, in the terms of NVMe's SMART log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// From bit 0: little spare capacity, a temperature out of range, reduced reliability, a medium
    /// that has become read-only, and a failed backup of volatile memory.
    pub critical_warnings: u8,
    /// The temperature.
    pub temperature_kelvin: u16,
    /// How much of the spare capacity is left.
    pub spare_percent: u8,
    /// Below this, that is a critical warning.
    pub spare_threshold_percent: u8,
    /// How much of its expected life is over. It can pass 100.
    pub used_percent: u8,
    /// What has been read, in units of 512,000 bytes.
    pub units_read: u64,
    /// What has been written, likewise.
    pub units_written: u64,
    /// How many reads that took.
    pub reads: u64,
    /// How many writes.
    pub writes: u64,
    /// How long it has had I/O to do.
    pub busy_minutes: u64,
    /// How often it has been switched on.
    pub power_cycles: u64,
    /// How long it has been on.
    pub power_on_hours: u64,
    /// How often it has lost power without a shutdown.
    pub unsafe_shutdowns: u64,
    /// How often it could not recover data.
    pub media_errors: u64,
    /// How many errors it has logged.
    pub logged_errors: u64,
}

impl Health {
    /// The size of the SMART log page.
    pub const LOG_BYTES: usize = 512;
    /// The counters start here, and have 16 bytes each.
    const COUNTERS_OFFSET: usize = 32;

    /// Each critical warning's name, its words for people, and whether it is raised.
    pub fn warnings(
        &self,
    ) -> impl Iterator<Item = (&'static str, &'static str, bool)> + Clone + use<> {
        const WARNINGS: [(&str, &str); 6] = [
            ("spare", "little spare capacity is left"),
            ("temperature", "its temperature is out of range"),
            ("reliability", "its reliability is reduced"),
            ("read_only", "it has become read-only"),
            ("backup", "its power-loss protection has failed"),
            ("other", "it has a warning that this release does not know"),
        ];
        let bits = self.critical_warnings & 0x1f | u8::from(self.critical_warnings > 0x1f) << 5;
        WARNINGS
            .into_iter()
            .zip(0..)
            .map(move |((name, words), bit)| (name, words, bits >> bit & 1 != 0))
    }

    /// The critical warnings that are raised, for people.
    pub fn describe_warnings(&self) -> impl core::fmt::Display + use<> {
        let raised = self.warnings().filter(|it| it.2).enumerate();
        core::fmt::from_fn(move |f| {
            raised
                .clone()
                .try_for_each(|(nth, it)| write!(f, "{}{}", if nth > 0 { ", " } else { "" }, it.1))
        })
    }

    /// The temperature, unless the drive has no sensor.
    pub fn celsius(&self) -> Option<i32> {
        (self.temperature_kelvin > 0).then(|| i32::from(self.temperature_kelvin) - 273)
    }

    /// Reads a SMART log page. A counter beyond 64 bits becomes the largest number.
    pub fn from_log(page: &[u8; Self::LOG_BYTES]) -> Self {
        let mut health = Self {
            critical_warnings: page[0],
            temperature_kelvin: u16::from_le_bytes([page[1], page[2]]),
            spare_percent: page[3],
            spare_threshold_percent: page[4],
            used_percent: page[5],
            ..Self::default()
        };
        let fields = page[Self::COUNTERS_OFFSET..].as_chunks().0;
        for (counter, field) in health.counters().into_iter().zip(fields) {
            *counter = u128::from_le_bytes(*field).try_into().unwrap_or(u64::MAX);
        }
        health
    }

    /// Writes a SMART log page.
    pub fn to_log(mut self) -> [u8; Self::LOG_BYTES] {
        let mut page = [0; _];
        let [low, high] = self.temperature_kelvin.to_le_bytes();
        page[..3].copy_from_slice(&[self.critical_warnings, low, high]);
        (page[3], page[4]) = (self.spare_percent, self.spare_threshold_percent);
        page[5] = self.used_percent;
        let fields = page[Self::COUNTERS_OFFSET..].as_chunks_mut().0;
        for (counter, field) in self.counters().into_iter().zip(fields) {
            *field = u128::from(*counter).to_le_bytes();
        }
        page
    }

    fn counters(&mut self) -> [&mut u64; 10] {
        [
            &mut self.units_read,
            &mut self.units_written,
            &mut self.reads,
            &mut self.writes,
            &mut self.busy_minutes,
            &mut self.power_cycles,
            &mut self.power_on_hours,
            &mut self.unsafe_shutdowns,
            &mut self.media_errors,
            &mut self.logged_errors,
        ]
    }
}
