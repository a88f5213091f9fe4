//! IP addresses and ports in connection requests (IBA annex A11).

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bareib_infiniband::wire::cm::ServiceId;
use bareib_infiniband::wire::mad::padded;
use bareib_infiniband::{cm, wire_struct};

/// How much a request leaves for a service's own words, and how much of a reply is kept.
pub const PRIVATE_DATA_BYTES: usize = cm::PRIVATE_DATA_BYTES - Header::BYTES;

/// What a service says as it connects or accepts, padded with zeros.
pub type PrivateData = [u8; PRIVATE_DATA_BYTES];

/// Reliable connections have the port numbers of TCP, in the low bits of this service.
const TCP_SERVICES: u64 = 0x0106_0000;

wire_struct! {
    /// The start of a request's private data. An IPv4 address takes the last bytes of its field.
    struct Header[36] {
        major_version: u8 = (0, 0, 4),
        ip_version: u8 = (1, 0, 4),
        source_port: u16 = (2, 0, 16),
        source: [u8; 16] = (4, 0, 128),
        destination: [u8; 16] = (20, 0, 128),
    }
}

pub(crate) fn service(port: u16) -> ServiceId {
    ServiceId(TCP_SERVICES | u64::from(port))
}

pub(crate) fn port(service: ServiceId) -> Option<u16> {
    (service.0 ^ TCP_SERVICES).try_into().ok()
}

pub(crate) fn request(
    source: SocketAddr,
    destination: IpAddr,
    private_data: &PrivateData,
) -> [u8; cm::PRIVATE_DATA_BYTES] {
    let field = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let header = Header {
        major_version: 0,
        ip_version: if destination.is_ipv4() { 4 } else { 6 },
        source_port: source.port(),
        source: field(source.ip()),
        destination: field(destination),
    };
    let mut bytes = padded(header.to_bytes());
    bytes[Header::BYTES..].copy_from_slice(private_data);
    bytes
}

/// Who a requester says it is.
pub(crate) fn claimed_source(request: &[u8; cm::PRIVATE_DATA_BYTES]) -> Option<SocketAddr> {
    let header = Header::from_bytes(request.first_chunk()?);
    let address = match (header.major_version, header.ip_version) {
        (0, 4) => Ipv4Addr::from(*header.source.last_chunk::<4>()?).into(),
        (0, 6) => Ipv6Addr::from(header.source).into(),
        _ => return None,
    };
    Some(SocketAddr::new(address, header.source_port))
}

/// What the requester's service has said.
pub(crate) fn own_words(request: &[u8; cm::PRIVATE_DATA_BYTES]) -> Option<&PrivateData> {
    request.last_chunk()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_iser_request_over_ipv4_as_linux_reads_it() {
        assert_eq!(service(3260), ServiceId(0x0000_0000_0106_0cbc));
        let source = "192.168.77.2:4660".parse().unwrap();
        let bytes = request(source, [192, 168, 77, 1].into(), &padded([0xc0]));
        assert_eq!(bytes[..4], [0, 0x40, 0x12, 0x34]);
        assert_eq!(bytes[4..20], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 192, 168, 77, 2]);
        assert_eq!(bytes[32..38], [192, 168, 77, 1, 0xc0, 0]);
    }

    #[test]
    fn other_port_spaces_and_versions_are_not_ours() {
        assert_eq!([0x0111_0cbc, 1 << 56 | 0x0106_0cbc].map(|id| port(ServiceId(id))), [None; 2]);
        for start in [[0x10, 0x40], [0, 0x50], [0, 0]] {
            assert_eq!(claimed_source(&padded(start)), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_request_reads_back(address: IpAddr, number: u16, words: PrivateData) {
            let source = SocketAddr::new(address, number);
            let bytes = request(source, address, &words);
            prop_assert_eq!(claimed_source(&bytes), Some(source));
            prop_assert_eq!(own_words(&bytes), Some(&words));
            prop_assert_eq!(port(service(number)), Some(number));
        }
    }
}
