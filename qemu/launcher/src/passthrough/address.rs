//! Where a device is on the host's PCI bus.

use std::fmt;
use std::str::FromStr;

/// Displays as Linux names the device, so it is safe in a path and in a shell command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// The device's folder in sysfs.
    pub(crate) fn folder(self) -> String {
        format!("{}/{self}", super::DEVICES)
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str, most: u32| {
            // `from_str_radix` would take a sign.
            let value = u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
            value.filter(|value| *value <= most)
        };
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: number(domain, u32::MAX)?,
            bus: number(bus, 0xff)? as u8,
            device: number(device, 0x1f)? as u8,
            function: number(function, 7)? as u8,
        })
    }
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!(
                "{text:?} is not a PCI address such as 0000:03:00.0; `bareib doctor` lists cards"
            )
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_gives_the_name_in_sysfs() {
        let name = |text: &str| text.parse::<PciAddress>().map(|address| address.to_string());
        for text in ["0000:0a:1f.7", "0A:1F.7", "a:1f.7", "0:a:1F.7"] {
            assert_eq!(name(text).unwrap(), "0000:0a:1f.7");
        }
        assert_eq!(name("10000:01:00.0").unwrap(), "10000:01:00.0");
        for text in
            ["", "03:00", "03:20.0", "03:00.8", "100:00.0", "0:0:3:0.0", "+3:00.0", ":3:0.0"]
        {
            assert!(name(text).unwrap_err().contains("is not a PCI address"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_reads_back(text in "([0-9a-gA-F+é]{0,5}:)?[0-9a-f]{0,3}:[01]?[0-9a-f,]\\.[0-9]") {
            if let Ok(address) = text.parse::<PciAddress>() {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
