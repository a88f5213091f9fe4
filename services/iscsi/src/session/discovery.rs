//! Text requests, of which SendTargets is the one that matters (RFC 7143, 11.10 and appendix C).

use core::net::{IpAddr, SocketAddr};

use super::input::Reason;
use super::output::Payload;
use super::{Context, Session};
use crate::login::PORTAL_GROUP;
use crate::login::keys::{self, SEGMENT_KEY};
use crate::name::is_spelling_of;
use crate::pdu::{Field, Header, NO_TAG, flag, opcode};
use crate::text::Pairs;
use crate::{Portal, target_name};

/// A session has one exchange at a time, so any tag would do.
const EXCHANGE_TAG: u32 = 1;

/// A request and its reply, while either takes several PDUs.
#[derive(Default)]
pub(super) struct Exchange {
    task_tag: Option<u32>,
    /// How much of the reply has been sent, unless that is all of it.
    sent_bytes: Option<usize>,
    /// What the initiator has declared. It holds only once the exchange has ended well.
    segment_bytes: Option<u32>,
    /// A bit for each standard key that it has sent.
    keys: u64,
}

impl Session {
    pub(super) fn answer_text(&mut self, context: &Context<'_>) -> Result<(), Reason> {
        self.advance_exchange(context).inspect_err(|_| self.exchange = Exchange::default())
    }

    fn advance_exchange(&mut self, context: &Context<'_>) -> Result<(), Reason> {
        let request = self.request;
        match request.get(Field::TRANSFER_TAG) {
            NO_TAG => self.exchange = Exchange::default(),
            EXCHANGE_TAG if self.exchange.task_tag == Some(request.task_tag()) => {}
            _ => return Err(Reason::InvalidField),
        }
        if request.has(flag::CONTINUE) && request.has(flag::FINAL) {
            return Err(Reason::ProtocolError);
        }
        let start = self.exchange.sent_bytes.unwrap_or(0);
        if self.exchange.sent_bytes.is_none() {
            self.reply_text.clear();
            if !request.has(flag::CONTINUE) {
                self.answer_keys(context)?;
                self.request_text.clear();
            }
        }
        let whole = self.reply_text.bytes().len();
        let end = whole.min(start + self.parameters.send_segment_bytes as usize);
        let (flags, tag) = match (end < whole, request.has(flag::FINAL)) {
            (true, _) => (flag::CONTINUE, EXCHANGE_TAG),
            (false, false) => (0, EXCHANGE_TAG),
            (false, true) => (flag::FINAL, NO_TAG),
        };
        self.exchange.task_tag = (tag != NO_TAG).then(|| request.task_tag());
        self.exchange.sent_bytes = (end < whole).then_some(end);
        if let (NO_TAG, Some(bytes)) = (tag, self.exchange.segment_bytes) {
            self.parameters.send_segment_bytes = bytes;
        }
        let header = Header::new(opcode::TEXT_RESPONSE, flags, request.task_tag());
        self.reply = Some((header.with(Field::TRANSFER_TAG, tag), Payload::Text { start, end }));
        Ok(())
    }

    fn answer_keys(&mut self, context: &Context<'_>) -> Result<(), Reason> {
        if self.request_text.has_overflowed() {
            return Err(Reason::OutOfResources);
        }
        let pairs = Pairs::parse(self.request_text.bytes()).ok_or(Reason::ProtocolError)?;
        let own_export = self.nexus.as_ref().map(|nexus| nexus.export());
        let is_discovering = self.exchange.keys != 0 || pairs.get("SendTargets").is_some();
        if own_export.is_none() && !is_discovering {
            return Err(Reason::InvalidField);
        }
        let reply = &mut self.reply_text;
        for (key, value) in pairs.iter() {
            let bit = keys::find(key, self.origin.is_rdma()).map_or(0, |(bit, _)| bit);
            if self.exchange.keys & bit != 0 {
                return Err(Reason::ProtocolError);
            }
            self.exchange.keys |= bit;
            match (key, keys::segment_bytes(value)) {
                ("SendTargets", _) if is_selection(value, own_export.is_some()) => {
                    let addresses =
                        addresses(context.portal, self.origin.peer, self.local, self.other_address);
                    let initiator = self.login.identity.as_ref().map_or("", |it| &it.initiator);
                    let node = context.storage.node_name().unwrap_or_default();
                    let exports = self.origin.exports(context.storage, initiator);
                    for export in exports.filter(|it| own_export.is_none_or(|id| id == it.id())) {
                        let name = target_name(node, export.name());
                        if matches!(value, "All" | "") || is_spelling_of(value, &name) {
                            reply.add("TargetName", name);
                            for address in &addresses {
                                reply
                                    .add("TargetAddress", format_args!("{address},{PORTAL_GROUP}"));
                            }
                        }
                    }
                }
                (SEGMENT_KEY, _) if self.origin.is_rdma() => {}
                (SEGMENT_KEY, bytes @ Some(_)) => self.exchange.segment_bytes = bytes,
                ("InitiatorAlias", _) => {}
                // RFC 7143, 6.2 has these answered like any others. But a lone one is a discovery
                // gone wrong, and libiscsi hangs unless that is rejected.
                _ if (key == "SendTargets" || bit == 0) && pairs.iter().count() == 1 => {
                    return Err(Reason::InvalidField);
                }
                _ if bit != 0 => reply.add(key, "Reject"),
                _ => reply.add(key, "NotUnderstood"),
            }
            if reply.has_overflowed() {
                return Err(Reason::OutOfResources);
            }
        }
        Ok(())
    }
}

/// What to tell `peer`, which has reached us at `local`. No address means the one that it used.
fn addresses(
    portal: &Portal,
    peer: IpAddr,
    local: SocketAddr,
    other: Option<IpAddr>,
) -> heapless::Vec<heapless::String<70>, 2> {
    if portal.is_for(peer) {
        let address =
            portal.address().and_then(|(host, port)| heapless::format!("{host}:{port}").ok());
        return address.into_iter().collect();
    }
    // Only the initiator knows the zone that such an address needs.
    let has_zone = matches!(local.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    let all = [local].into_iter().chain(other.map(|ip| SocketAddr::new(ip, local.port())));
    all.filter(|_| !has_zone).filter_map(|it| heapless::format!("{it}").ok()).collect()
}

/// Whether SendTargets can have this value. An empty one means the session's own target.
fn is_selection(value: &str, has_export: bool) -> bool {
    let is_kind = |kind: &&str| value.get(..4).is_some_and(|it| it.eq_ignore_ascii_case(kind));
    value == "All"
        || (value.is_empty() && has_export)
        || ["iqn.", "eui.", "naa."].iter().any(is_kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discovery_tells_of_the_address_that_was_reached_and_of_the_other_ports() {
        let told = |portal: &Portal, local: &str, other: Option<&str>| {
            let other = other.map(|it| it.parse().unwrap());
            addresses(portal, [10, 0, 0, 2].into(), local.parse().unwrap(), other).join(" ")
        };
        let own = Portal::default();
        assert_eq!(told(&own, "10.0.0.1:3260", None), "10.0.0.1:3260");
        assert_eq!(told(&own, "[fd00::1]:3260", Some("fd01::1")), "[fd00::1]:3260 [fd01::1]:3260");
        assert_eq!(told(&own, "[fe80::1]:3260", None), "");
        let forwarded = Portal::parse("127.0.0.1:13260", 3260).unwrap();
        assert_eq!(told(&forwarded, "10.0.0.1:3260", Some("10.0.1.1")), "127.0.0.1:13260");
    }
}
