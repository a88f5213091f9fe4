//! DHCP messages (RFC 2131) and their options (RFC 2132).

use core::net::Ipv4Addr;
use core::ops::Range;

/// What is read of a reply. Servers are told so.
pub(crate) const MAX_REPLY_BYTES: usize = 1500;
/// Relays of BOOTP's time drop anything shorter (RFC 1542).
const MIN_MESSAGE_BYTES: usize = 300;
/// What every server takes. The longest client ID and host name fit well within it.
const MAX_MESSAGE_BYTES: usize = 548;

const BOOT_REQUEST: u8 = 1;
const BOOT_REPLY: u8 = 2;
const HARDWARE_INFINIBAND: u8 = 32;
const BROADCAST_FLAG: u8 = 0x80;
const MAGIC_COOKIE: [u8; 4] = [99, 130, 83, 99];

mod field {
    use super::Range;

    pub(super) const OPERATION: usize = 0;
    pub(super) const HARDWARE_TYPE: usize = 1;
    pub(super) const TRANSACTION: Range<usize> = 4..8;
    pub(super) const SECONDS: Range<usize> = 8..10;
    pub(super) const FLAGS: usize = 10;
    pub(super) const CLIENT_ADDRESS: Range<usize> = 12..16;
    pub(super) const YOUR_ADDRESS: Range<usize> = 16..20;
    pub(super) const SERVER_NAME: Range<usize> = 44..108;
    pub(super) const FILE: Range<usize> = 108..236;
    pub(super) const COOKIE: Range<usize> = 236..240;
}

mod option {
    pub(super) const PAD: u8 = 0;
    pub(super) const MASK: u8 = 1;
    pub(super) const ROUTERS: u8 = 3;
    pub(super) const HOST_NAME: u8 = 12;
    pub(super) const REQUESTED_ADDRESS: u8 = 50;
    pub(super) const LEASE_TIME: u8 = 51;
    pub(super) const OVERLOAD: u8 = 52;
    pub(super) const KIND: u8 = 53;
    pub(super) const SERVER: u8 = 54;
    pub(super) const WANTED: u8 = 55;
    pub(super) const MAX_SIZE: u8 = 57;
    pub(super) const RENEW_TIME: u8 = 58;
    pub(super) const REBIND_TIME: u8 = 59;
    pub(super) const CLIENT_ID: u8 = 61;
    pub(super) const END: u8 = 255;
}

pub(crate) mod kind {
    pub(crate) const DISCOVER: u8 = 1;
    pub(crate) const OFFER: u8 = 2;
    pub(crate) const REQUEST: u8 = 3;
    pub(crate) const DECLINE: u8 = 4;
    pub(crate) const ACK: u8 = 5;
    pub(crate) const NAK: u8 = 6;
}

/// A message to servers.
pub(crate) struct Query<'a> {
    pub(crate) kind: u8,
    pub(crate) transaction: u32,
    pub(crate) seconds: u16,
    /// The address at which we take a unicast reply. Without one, we ask for a broadcast.
    pub(crate) own_address: Option<Ipv4Addr>,
    pub(crate) requested_address: Option<Ipv4Addr>,
    pub(crate) server: Option<Ipv4Addr>,
    pub(crate) client_id: &'a [u8],
    pub(crate) host_name: &'a [u8],
}

impl Query<'_> {
    pub(crate) fn to_bytes(&self) -> heapless::Vec<u8, MAX_MESSAGE_BYTES> {
        use option::{LEASE_TIME, MASK, REBIND_TIME, RENEW_TIME, ROUTERS};
        let mut bytes = heapless::Vec::from_array([0; field::COOKIE.end]);
        bytes[field::OPERATION] = BOOT_REQUEST;
        bytes[field::HARDWARE_TYPE] = HARDWARE_INFINIBAND;
        bytes[field::TRANSACTION].copy_from_slice(&self.transaction.to_be_bytes());
        bytes[field::SECONDS].copy_from_slice(&self.seconds.to_be_bytes());
        let wants_reply = self.kind != kind::DECLINE;
        match self.own_address {
            Some(own) => bytes[field::CLIENT_ADDRESS].copy_from_slice(&own.octets()),
            None if wants_reply => bytes[field::FLAGS] = BROADCAST_FLAG,
            None => {}
        }
        bytes[field::COOKIE].copy_from_slice(&MAGIC_COOKIE);
        let [requested, server] =
            [self.requested_address, self.server].map(|it| it.map(|it| it.octets()));
        let options: [(u8, &[u8]); _] = [
            (option::KIND, &[self.kind]),
            (option::CLIENT_ID, self.client_id),
            (option::REQUESTED_ADDRESS, requested.as_slice().as_flattened()),
            (option::SERVER, server.as_slice().as_flattened()),
            (option::HOST_NAME, self.host_name),
            (option::MAX_SIZE, &(MAX_REPLY_BYTES as u16).to_be_bytes()),
            (option::WANTED, &[MASK, ROUTERS, LEASE_TIME, RENEW_TIME, REBIND_TIME]),
        ];
        let is_due = |&(code, value): &(u8, &[u8])| {
            !value.is_empty() && (wants_reply || !matches!(code, option::MAX_SIZE | option::WANTED))
        };
        for (code, value) in options.into_iter().filter(is_due) {
            bytes.extend([code, value.len() as u8].iter().chain(value).copied());
        }
        bytes.extend([option::END]);
        bytes.extend((bytes.len()..MIN_MESSAGE_BYTES).map(|_| option::PAD));
        bytes
    }
}

/// A message from a server.
pub(crate) struct Reply<'a> {
    pub(crate) kind: u8,
    pub(crate) transaction: u32,
    pub(crate) your_address: Ipv4Addr,
    pub(crate) server: Option<Ipv4Addr>,
    pub(crate) mask: Option<u32>,
    pub(crate) lease_seconds: Option<u32>,
    pub(crate) renew_seconds: Option<u32>,
    pub(crate) rebind_seconds: Option<u32>,
    pub(crate) client_id: Option<&'a [u8]>,
    routers: &'a [u8],
}

impl<'a> Reply<'a> {
    /// `None` if it is not well-formed. Of an option that comes twice, the first counts.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (fixed, main_area) = bytes.split_at_checked(field::COOKIE.end)?;
        if fixed[field::OPERATION] != BOOT_REPLY || fixed[field::COOKIE] != MAGIC_COOKIE {
            return None;
        }
        let mut options = Options([None; _]);
        options.read(main_area)?;
        let overload = options.byte(option::OVERLOAD).unwrap_or(0);
        for (bit, area) in [(1, field::FILE), (2, field::SERVER_NAME)] {
            if overload & bit != 0 {
                options.read(&fixed[area])?;
            }
        }
        Some(Self {
            kind: options.byte(option::KIND)?,
            transaction: word(&fixed[field::TRANSACTION])?,
            your_address: word(&fixed[field::YOUR_ADDRESS])?.into(),
            server: options.get(option::SERVER).and_then(word).map(Ipv4Addr::from),
            mask: options.get(option::MASK).and_then(word),
            lease_seconds: options.get(option::LEASE_TIME).and_then(word),
            renew_seconds: options.get(option::RENEW_TIME).and_then(word),
            rebind_seconds: options.get(option::REBIND_TIME).and_then(word),
            client_id: options.get(option::CLIENT_ID),
            routers: options.get(option::ROUTERS).unwrap_or_default(),
        })
    }

    pub(crate) fn routers(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.routers.as_chunks::<4>().0.iter().map(|&octets| octets.into())
    }
}

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.try_into().ok().map(u32::from_be_bytes)
}

/// Values by code, up to the highest that we use.
struct Options<'a>([Option<&'a [u8]>; option::CLIENT_ID as usize + 1]);

impl<'a> Options<'a> {
    fn read(&mut self, mut area: &'a [u8]) -> Option<()> {
        loop {
            area = match area {
                [] | [option::END, ..] => return Some(()),
                [option::PAD, rest @ ..] => rest,
                [code, length, rest @ ..] => {
                    let (value, rest) = rest.split_at_checked((*length).into())?;
                    if let Some(place) = self.0.get_mut(usize::from(*code)) {
                        place.get_or_insert(value);
                    }
                    rest
                }
                [_] => return None,
            };
        }
    }

    fn get(&self, code: u8) -> Option<&'a [u8]> {
        self.0[usize::from(code)]
    }

    fn byte(&self, code: u8) -> Option<u8> {
        self.get(code)?.first().copied()
    }
}
