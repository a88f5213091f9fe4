//! The name by which servers know this machine.

use core::fmt;
use core::str::FromStr;

/// RFC 2132, 9.14.
const MIN_BYTES: usize = 2;
const MAX_BYTES: usize = 64;
/// What Mellanox's boot firmware and drivers put before the port GUID.
const MELLANOX_PREFIX: [u8; 12] = [0xff, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0xc9, 0];

/// The value of option 61. It prints and parses as servers' files have it: `ff:00:…`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

/// The text is no client ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a client ID is {MIN_BYTES} to {MAX_BYTES} hexadecimal bytes with colons between them")]
#[non_exhaustive]
pub struct ClientIdError;

impl ClientId {
    const EMPTY: Self = Self { bytes: [0; MAX_BYTES], length: 0 };

    /// The ID that Mellanox's boot firmware uses on this port, so that one reservation serves both.
    pub fn from_port_guid(guid: u64) -> Self {
        let mut id = Self::EMPTY;
        for byte in MELLANOX_PREFIX.into_iter().chain(guid.to_be_bytes()) {
            id.bytes[id.length] = byte;
            id.length += 1;
        }
        id
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl FromStr for ClientId {
    type Err = ClientIdError;

    fn from_str(text: &str) -> Result<Self, ClientIdError> {
        let mut id = Self::EMPTY;
        for digits in text.trim().split(':') {
            if digits.len() > 2 || digits.starts_with('+') {
                return Err(ClientIdError);
            }
            let byte = id.bytes.get_mut(id.length).ok_or(ClientIdError)?;
            *byte = u8::from_str_radix(digits, 16).map_err(|_| ClientIdError)?;
            id.length += 1;
        }
        (id.length >= MIN_BYTES).then_some(id).ok_or(ClientIdError)
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.as_bytes().iter().enumerate();
        bytes.try_for_each(|(at, byte)| write!(f, "{}{byte:02x}", if at > 0 { ":" } else { "" }))
    }
}

/// A host name as one DNS label (RFC 1123), which is all that servers accept.
pub(crate) type HostName = heapless::Vec<u8, 63>;

/// The first label of `name`, with a hyphen for each run of other characters.
pub(crate) fn host_name(name: &str) -> HostName {
    let first_label = name.split('.').next().unwrap_or_default();
    let words = first_label.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    let joined = words.filter(|word| !word.is_empty()).flat_map(|word| word.bytes().chain([b'-']));
    let mut label = HostName::new();
    label.extend(joined.skip_while(|&byte| byte == b'-').take(label.capacity()));
    while label.last() == Some(&b'-') {
        label.pop();
    }
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_print_and_parse_as_servers_write_them() {
        let id = ClientId::from_port_guid(0x0002_c903_0012_34ab);
        assert_eq!(id.to_string(), "ff:00:00:00:00:00:02:00:00:02:c9:00:00:02:c9:03:00:12:34:ab");
        assert_eq!(" FF:0:0:0:0:0:2:0:0:2:C9:0:0:2:c9:3:0:12:34:AB\r".parse(), Ok(id));
        assert!(["01"; 64].join(":").parse::<ClientId>().is_ok());
        for bad in ["", "01", "01:", "1::2", "001:02", "+1:02", "0g:01", &["01"; 65].join(":")] {
            assert_eq!(bad.parse::<ClientId>(), Err(ClientIdError), "{bad}");
        }
    }

    #[test]
    fn random_text_gives_an_id_that_survives_printing_and_a_valid_label() {
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
        let pieces = ["0:", "1f:", "A", "c9", ":", "é", " ", "-", ".", "<"];
        for _ in 0..20_000 {
            let count = [random.usize(..6), random.usize(..150)][random.usize(..2)];
            let text = String::from_iter((0..count).map(|_| random.choice(pieces).unwrap()));
            if let Ok(id) = text.parse::<ClientId>() {
                assert_eq!(id.to_string().parse(), Ok(id));
                parsed += 1;
            }
            let label = host_name(&text);
            assert!(label.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-'));
            assert!(!label.starts_with(b"-") && !label.ends_with(b"-"), "{text}");
        }
        assert!(parsed > 100);
        assert_eq!(host_name("<Store> 1.example"), *b"Store-1");
        assert_eq!(host_name(&"a".repeat(100)).len(), 63);
    }
}
