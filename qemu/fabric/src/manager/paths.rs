//! Path records (IBA 15.2.5.16). Two ports have one path.

use std::collections::BTreeMap;

use bareib_infiniband::wire::mad::Status;
use bareib_infiniband::wire::sa::{self, PathComponents, PathRecord, Selector};
use bareib_infiniband::{Gid, Lid, PKey};

use super::link::Wish;
use super::{EndPort, PACKET_LIFETIME};

const RATE_AND_SELECTOR: PathComponents = PathComponents::RATE.union(PathComponents::RATE_SELECTOR);
const MTU_AND_SELECTOR: PathComponents = PathComponents::MTU.union(PathComponents::MTU_SELECTOR);

/// The path that a `Get` asks for. One that names no source means the requester.
pub(super) fn find(
    ports: &BTreeMap<Lid, EndPort>,
    requester: &EndPort,
    components: PathComponents,
    asked: &PathRecord,
) -> Result<PathRecord, Status> {
    let [source, destination] = named_ends(ports, components, asked)?;
    let destination = destination.ok_or(sa::INSUFFICIENT_COMPONENTS)?;
    between(source.unwrap_or(requester), destination, components, asked).ok_or(sa::NO_RECORDS)
}

/// Those that a `GetTable` asks for. An end that it does not name is any port.
pub(super) fn find_all<'a>(
    ports: &'a BTreeMap<Lid, EndPort>,
    components: PathComponents,
    asked: &'a PathRecord,
) -> impl Iterator<Item = PathRecord> + 'a {
    let named = named_ends(ports, components, asked).ok();
    let candidates = move |end: usize| {
        let fits = move |port: &&EndPort| {
            named.is_some_and(|named| named[end].is_none_or(|it| it.lid == port.lid))
        };
        ports.values().filter(fits)
    };
    candidates(0).flat_map(move |source| {
        candidates(1).filter_map(move |destination| between(source, destination, components, asked))
    })
}

/// The source and the destination.
fn named_ends<'a>(
    ports: &'a BTreeMap<Lid, EndPort>,
    components: PathComponents,
    asked: &PathRecord,
) -> Result<[Option<&'a EndPort>; 2], Status> {
    let means = |component| components.contains(component);
    let source = named_port(
        ports,
        means(PathComponents::SOURCE_GID).then_some(asked.source_gid),
        means(PathComponents::SOURCE_LID).then_some(asked.source_lid),
    )?;
    let destination = named_port(
        ports,
        means(PathComponents::DESTINATION_GID).then_some(asked.destination_gid),
        means(PathComponents::DESTINATION_LID).then_some(asked.destination_lid),
    )?;
    Ok([source, destination])
}

fn between(
    source: &EndPort,
    destination: &EndPort,
    components: PathComponents,
    asked: &PathRecord,
) -> Option<PathRecord> {
    let means = |component| components.contains(component);
    let is_shared = |&key: &PKey| {
        source
            .key_for(key)
            .zip(destination.key_for(key))
            .is_some_and(|(one, other)| one.admits(other))
    };
    let pkey = if means(PathComponents::PKEY) {
        Some(asked.pkey).filter(is_shared)
    } else {
        source.pkeys.into_iter().find(is_shared)
    };
    let wishes = (
        Wish::new(means(MTU_AND_SELECTOR), asked.mtu_selector, asked.mtu),
        Wish::new(means(RATE_AND_SELECTOR), asked.rate_selector, asked.rate),
    );
    let link = source.link.common(destination.link).best(wishes);
    let (link, pkey) = link.zip(pkey)?;
    Some(PathRecord {
        service_id: asked.service_id,
        destination_gid: destination.gid(),
        source_gid: source.gid(),
        destination_lid: destination.lid,
        source_lid: source.lid,
        reversible: true,
        pkey,
        service_level: if means(PathComponents::SERVICE_LEVEL) {
            asked.service_level
        } else {
            Default::default()
        },
        mtu_selector: Selector::EXACTLY,
        mtu: link.mtu,
        rate_selector: Selector::EXACTLY,
        rate: link.rate,
        lifetime_selector: Selector::EXACTLY,
        lifetime: if source.lid == destination.lid { 0 } else { PACKET_LIFETIME },
        ..PathRecord::default()
    })
}

/// The port at one end of a path, or `None` if the request leaves that end open.
fn named_port(
    ports: &BTreeMap<Lid, EndPort>,
    gid: Option<Gid>,
    lid: Option<Lid>,
) -> Result<Option<&EndPort>, Status> {
    if gid.is_none() && lid.is_none() {
        return Ok(None);
    }
    let is_named = |port: &&EndPort| {
        gid.is_none_or(|gid| gid == port.gid()) && lid.is_none_or(|lid| lid == port.lid)
    };
    ports.values().find(is_named).map(Some).ok_or(sa::NO_RECORDS)
}
