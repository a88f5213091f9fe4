//! Durations, sizes and rates, as scenarios and variables spell them.

use std::ops::RangeInclusive;
use std::time::Duration;

const DURATION_SECONDS: RangeInclusive<f64> = 0.001..=86_400.0;
const MEMORY_MIB: RangeInclusive<f64> = 2.0..=1_048_576.0;
const MAX_DISK_BYTES: f64 = (1_u64 << 50) as f64;

/// `30s`, `1.5 min` or `500ms`. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let seconds = scaled(text, |unit| match unit {
        "ms" => Some(0.001),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hour" | "hours" => Some(3600.0),
        _ => None,
    });
    match seconds {
        Some(seconds) if DURATION_SECONDS.contains(&seconds) => {
            Ok(Duration::from_secs_f64(seconds))
        }
        Some(_) => Err(format!("{text:?} is not between 1 ms and 24 h")),
        None => Err(format!("{text:?} is not a duration such as \"500ms\", \"30s\" or \"2m\"")),
    }
}

/// `256M` or `1.5 GiB`, in MiB. A bare number is MiB, and as in QEMU every unit is binary.
pub(crate) fn memory_mib(text: &str) -> Result<u32, String> {
    let mib = scaled(text, |unit| match unit {
        "" | "m" | "mb" | "mib" => Some(1.0),
        "g" | "gb" | "gib" => Some(1024.0),
        _ => None,
    });
    match mib {
        Some(mib) if MEMORY_MIB.contains(&mib) => Ok(mib.ceil() as u32),
        Some(_) => Err(format!("{text:?} is not between 2 MiB and 1024 GiB")),
        None => Err(format!("{text:?} is not a size such as \"256M\" or \"2G\"")),
    }
}

/// `64M` or `8 TiB`, in bytes. Every unit is binary, and one is needed.
pub(crate) fn disk_bytes(text: &str) -> Result<u64, String> {
    let bytes = scaled(text, |unit| {
        let (prefix, ending) = unit.split_at_checked(1)?;
        let power = "bkmgt".find(prefix)?;
        let is_unit = ending.is_empty() || (power > 0 && matches!(ending, "b" | "ib"));
        is_unit.then(|| 1024_f64.powi(power as i32))
    });
    match bytes {
        Some(bytes) if bytes <= MAX_DISK_BYTES => Ok(bytes.ceil() as u64),
        Some(_) => Err(format!("{text:?} is more than 1024 TiB")),
        None => Err(format!("{text:?} is not a size such as \"64M\" or \"8T\"")),
    }
}

/// The size of a drive's blocks.
pub(crate) fn block_bytes(text: &str) -> Result<u32, String> {
    match text.trim().parse().or_else(|_| disk_bytes(text)) {
        Ok(512) => Ok(512),
        Ok(4096) => Ok(4096),
        _ => Err(format!("{text:?} is neither 512 nor 4096")),
    }
}

/// `100Mbit`, `2.5Gbit/s` or `10G`. Units are decimal. Without case, `Mb/s` could be bytes.
pub(crate) fn bits_per_second(text: &str) -> Result<u64, String> {
    let rate = scaled(text, |unit| {
        let (prefix, ending) = unit.split_at_checked(1)?;
        let is_unit = matches!(ending, "" | "bit" | "bit/s" | "bits/s" | "bps");
        "kmgt".find(prefix).filter(|_| is_unit).map(|power| 1000_f64.powi(power as i32 + 1))
    });
    let rate = rate.or((text == "0").then_some(0.0)).map(|rate| rate.round() as u64);
    rate.ok_or_else(|| format!("{text:?} is not a rate in bits, such as 100Mbit or 2.5Gbit"))
}

fn scaled(text: &str, factor: impl FnOnce(&str) -> Option<f64>) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    Some(number.parse::<f64>().ok()? * factor(unit.trim())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [("30s", 30_000), (" 1.5 MIN", 90_000), ("250ms", 250), ("2", 2000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1s", "0", "25h", "1,5s", "inf", "1m30s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes() {
        for (text, mib) in [("128M", 128), ("1.5 GiB", 1536), ("64", 64), ("2gb", 2048)] {
            assert_eq!(memory_mib(text), Ok(mib));
        }
        for text in ["1M", "134217728", "12K", "much"] {
            assert!(memory_mib(text).is_err(), "{text}");
        }
    }
}
