//! Settings for experiments: budgets, buffers, and what TCP and the loop may do.

use core::ops::RangeInclusive;
use core::time::Duration;

use bareib_infiniband::{CardTuning, Moderation};

use bareib_storage::{ExportConfig, Source, parse_size};

use super::keys::{Key, choose, parse_switch};
use super::{NodeSettings, Problem};

/// Longer than a round trip on a real fabric, and than most under emulation.
pub(super) const DEFAULT_SPIN: Duration = Duration::from_micros(200);
pub(super) const DEFAULT_NAP: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tuning {
    pub(crate) coalesce: bool,
    pub(crate) thin_acks: bool,
    pub(crate) relaxed_ordering: bool,
    pub(crate) card: CardTuning,
    pub(crate) budget: Budget,
    /// The longest that the loop goes on without work.
    pub(crate) spin: Duration,
    /// The longest that it lets disk requests gather.
    pub(crate) nap: Duration,
    /// Unset, these two depend on what the node is for, and on its memory.
    pub(crate) socket_buffer_bytes: Option<usize>,
    pub(crate) wide_sockets: Option<usize>,
}

/// The most that one pass of the loop does.
///
/// A pass rings each doorbell once, so larger budgets save register writes; smaller ones get
/// acknowledgements out sooner, and keep both ends of a transfer busy at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    pub(crate) completions: usize,
    /// Taken in, and as many sent.
    pub(crate) bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            coalesce: true,
            thin_acks: true,
            relaxed_ordering: false,
            card: CardTuning::default(),
            budget: Budget { completions: 512, bytes: 512 << 10 },
            spin: Duration::ZERO,
            nap: Duration::ZERO,
            socket_buffer_bytes: None,
            wide_sockets: None,
        }
    }
}

pub(super) const TUNING_KEYS: [Key<NodeSettings>; 12] = [
    Key::switch("inline", |settings, value| {
        parse_switch(value).map(|it| settings.tuning.card.inline = it)
    }),
    Key::switch("blueflame", |settings, value| {
        parse_switch(value).map(|it| settings.tuning.card.blueflame = it)
    }),
    Key {
        name: "cq-moderation",
        expected: "off, or 2 to 65535 completions and a time of up to 10ms, such as 16,50us",
        set: |settings, value| {
            let is_off = parse_switch(value) == Some(false);
            settings.tuning.card.moderation = if is_off { None } else { Some(moderation(value)?) };
            Some(())
        },
    },
    Key {
        name: "coalesce",
        expected: "on or off",
        set: |settings, value| parse_switch(value).map(|it| settings.tuning.coalesce = it),
    },
    Key {
        name: "thin-acks",
        expected: "on or off",
        set: |settings, value| parse_switch(value).map(|it| settings.tuning.thin_acks = it),
    },
    Key {
        name: "relaxed-ordering",
        expected: "on or off",
        set: |settings, value| parse_switch(value).map(|it| settings.tuning.relaxed_ordering = it),
    },
    Key {
        name: "poll-budget",
        expected: "a number of completions from 1 to 16384",
        set: |settings, value| {
            number(value, 1..=16384).map(|it| settings.tuning.budget.completions = it)
        },
    },
    Key {
        name: "poll-bytes",
        expected: "a size from 4K to 64M",
        set: |settings, value| {
            size(value, 4 << 10..=64 << 20).map(|it| settings.tuning.budget.bytes = it)
        },
    },
    Key {
        name: "spin",
        expected: "off, or a time of up to 10ms, such as 50us",
        set: |settings, value| short_time(value).map(|it| settings.tuning.spin = it),
    },
    Key {
        name: "nap",
        expected: "off, or a time of up to 10ms, such as 1ms",
        set: |settings, value| short_time(value).map(|it| settings.tuning.nap = it),
    },
    Key {
        name: "socket-buffer",
        expected: "a size from 16K to 64M",
        set: |settings, value| {
            size(value, 16 << 10..=64 << 20)
                .map(|it| settings.tuning.socket_buffer_bytes = Some(it))
        },
    },
    Key {
        name: "wide-sockets",
        expected: "a number from 1 to 256",
        set: |settings, value| {
            number(value, 1..=256).map(|it| settings.tuning.wide_sockets = Some(it))
        },
    },
];

impl NodeSettings {
    /// Finds that these settings contradict others.
    pub(super) fn check_tuning(&self, exports: &[ExportConfig]) -> Result<(), Problem> {
        let mut writable = exports.iter().filter(|export| {
            !export.is_read_only && !matches!(export.source, Some(Source::Ram { .. }))
        });
        match writable.next().filter(|_| self.tuning.relaxed_ordering) {
            Some(export) => Err(Problem::RelaxedOrdering(export.name.clone())),
            None => Ok(()),
        }
    }
}

pub(super) fn number(value: &str, range: RangeInclusive<usize>) -> Option<usize> {
    value.parse().ok().filter(|it| range.contains(it))
}

fn moderation(value: &str) -> Option<Moderation> {
    let (count, time) = value.split_once(',')?;
    let completions = number(count.trim(), 2..=u16::MAX.into())? as u16;
    let micros = short_time(time.trim()).filter(|it| !it.is_zero())?.as_micros() as u16;
    Some(Moderation { completions, micros })
}

fn short_time(value: &str) -> Option<Duration> {
    time(value).filter(|&it| it <= Duration::from_millis(10))
}

fn time(value: &str) -> Option<Duration> {
    if parse_switch(value) == Some(false) {
        return Some(Duration::ZERO);
    }
    let (digits, unit) = value.split_at(value.find(|it: char| !it.is_ascii_digit())?);
    // The micro sign and the Greek letter look alike.
    let micros = [("us", 1), ("\u{b5}s", 1), ("\u{3bc}s", 1), ("ms", 1000)];
    Some(Duration::from_micros(choose(unit.trim_start(), &micros)?) * digits.parse().ok()?)
}

fn size(value: &str, range: RangeInclusive<usize>) -> Option<usize> {
    parse_size(value)?.try_into().ok().filter(|it| range.contains(it))
}
