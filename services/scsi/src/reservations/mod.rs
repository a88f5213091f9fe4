//! Who may use a unit: RESERVE (SPC-2, 5.5.1) and persistent reservations (SPC-4, 5.13).
//!
//! They are held in memory. Persistent ones outlive sessions and resets, but not the boot.

mod changes;

use core::fmt;

use bareib_platform::{Arena, OutOfMemory, Report};

pub(crate) use self::changes::{Notice, asks_for_aptpl, check_out_cdb};
use crate::bytes::Reply;
use crate::commands::inquiry::RELATIVE_PORT;
use crate::{InitiatorPort, Status};

const MAX_REGISTRATIONS: usize = 64;

/// What a command needs from another port's reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Nothing. Nor does it need a unit, or report a unit attention.
    Always,
    /// Nothing.
    Free,
    /// Only a RESERVE forbids it.
    Passive,
    /// A RESERVE forbids it, even to its holder.
    Persistent,
    Read,
    Write,
}

/// A persistent reservation's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Kind(u8);

impl Kind {
    /// From the byte that also has the scope, which must be the whole unit.
    fn parse(byte: u8) -> Option<Self> {
        matches!(byte, 1 | 3 | 5..=8).then_some(Self(byte))
    }

    fn lets_anyone_read(self) -> bool {
        matches!(self.0, 1 | 5 | 7)
    }

    fn name(self) -> &'static str {
        match self.0 {
            1 => "write exclusive",
            3 => "exclusive access",
            5 => "write exclusive, registrants only",
            6 => "exclusive access, registrants only",
            7 => "write exclusive, all registrants",
            _ => "exclusive access, all registrants",
        }
    }

    fn admits_registrants(self) -> bool {
        self.0 >= 5
    }

    fn is_held_by_all(self) -> bool {
        self.0 >= 7
    }
}

struct Registration {
    port: InitiatorPort,
    key: u64,
    /// Whether it was made for all target ports. There is only one, so this is just reported.
    is_for_all_ports: bool,
}

#[derive(Clone, Copy)]
struct Reservation {
    kind: Kind,
    /// The slot of a registration. It means nothing if all hold the reservation.
    holder: usize,
}

impl Reservation {
    fn is_held_by(self, registration: usize) -> bool {
        self.kind.is_held_by_all() || self.holder == registration
    }

    fn admits(self, registration: usize) -> bool {
        self.kind.admits_registrants() || self.holder == registration
    }
}

pub(crate) struct Reservations {
    /// Who has made a RESERVE.
    reserver: Option<InitiatorPort>,
    registrations: &'static mut [Option<Registration>],
    persistent: Option<Reservation>,
    generation: u32,
}

impl Reservations {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let registrations = arena.defaults(MAX_REGISTRATIONS)?;
        Ok(Self { reserver: None, registrations, persistent: None, generation: 0 })
    }

    #[inline]
    pub(crate) fn check(&self, port: &InitiatorPort, access: Access) -> Result<(), Status> {
        let is_allowed = match (access, &self.reserver, self.persistent) {
            (_, None, None) | (Access::Always | Access::Free, ..) => true,
            (_, Some(reserver), _) => access != Access::Persistent && reserver == port,
            (Access::Passive | Access::Persistent, ..) => true,
            (Access::Read, _, Some(it)) if it.kind.lets_anyone_read() => true,
            _ => self.admits(port),
        };
        allow(is_allowed)
    }

    /// Beside registrations it changes nothing, and succeeds only for those who have access
    /// already (SPC-4, 5.13.3).
    pub(crate) fn reserve(&mut self, port: &InitiatorPort) -> Result<(), Status> {
        if self.registered().next().is_some() {
            return allow(self.admits(port));
        }
        allow(self.reserver.get_or_insert_with(|| port.clone()) == port)
    }

    pub(crate) fn release(&mut self, port: &InitiatorPort) -> Result<(), Status> {
        self.lose_nexus(port);
        allow(self.registered().next().is_none() || self.admits(port))
    }

    pub(crate) fn lose_nexus(&mut self, port: &InitiatorPort) {
        self.reserver.take_if(|reserver| reserver == port);
    }

    pub(crate) fn reset(&mut self) {
        self.reserver = None;
    }

    /// What holds for those who cannot register.
    pub(crate) fn for_strangers(&self) -> Option<bareib_storage::Reservation> {
        let (is_exclusive, description) = match (&self.reserver, self.persistent) {
            (Some(port), _) => (true, Report::new(format_args!("RESERVE by {port}"))),
            (None, Some(it)) => {
                let holder = self.registrations[it.holder].as_ref();
                let holder = holder.filter(|_| !it.kind.is_held_by_all());
                let held_by = fmt::from_fn(|f| match holder {
                    Some(Registration { key, port, .. }) => write!(f, ", key {key:#x} of {port}"),
                    None => Ok(()),
                });
                let description = Report::new(format_args!("{}{held_by}", it.kind.name()));
                (!it.kind.lets_anyone_read(), description)
            }
            (None, None) => return None,
        };
        Some(bareib_storage::Reservation { is_exclusive, description })
    }

    /// PERSISTENT RESERVE IN (SPC-4, 6.15).
    pub(crate) fn report(&self, action: u8, reply: &mut Reply<'_>) {
        const READ_KEYS: u8 = 0;
        const READ_RESERVATION: u8 = 1;
        const REPORT_CAPABILITIES: u8 = 2;
        if action == REPORT_CAPABILITIES {
            /// CRH and ATP_C. PTPL_C is clear, as nothing survives a loss of power.
            const ABILITIES: u8 = 0x14;
            /// The type mask is valid, and reports pass through a write-exclusive reservation.
            const ALLOWED: u8 = 0xb0;
            reply.bytes(&[0, 8, ABILITIES, ALLOWED, 0xea, 0x01, 0, 0]);
            return;
        }
        reply.number(4, self.generation.into()).counted(4, |reply| match action {
            READ_KEYS => self.registered().for_each(|(_, it)| _ = reply.number(8, it.key)),
            READ_RESERVATION => {
                if let Some(reservation) = self.persistent {
                    reply.number(8, self.key_of(reservation)).number(5, 0);
                    reply.bytes(&[reservation.kind.0, 0, 0]);
                }
            }
            _ => self.full_status(reply),
        });
    }

    fn full_status(&self, reply: &mut Reply<'_>) {
        for (slot, registration) in self.registered() {
            let held = self.persistent.filter(|it| it.is_held_by(slot));
            let flags = u8::from(registration.is_for_all_ports) << 1 | u8::from(held.is_some());
            reply.number(8, registration.key).number(4, 0);
            reply.bytes(&[flags, held.map_or(0, |it| it.kind.0)]).number(6, RELATIVE_PORT);
            reply.counted(4, |reply| registration.port.write_transport_id(reply));
        }
    }

    /// The key that stands for a reservation: its holder's, or zero if all hold it.
    fn key_of(&self, reservation: Reservation) -> u64 {
        let holder = self.registrations[reservation.holder].as_ref();
        holder.filter(|_| !reservation.kind.is_held_by_all()).map_or(0, |it| it.key)
    }

    fn registered(&self) -> impl Iterator<Item = (usize, &Registration)> {
        self.registrations.iter().enumerate().filter_map(|(slot, it)| Some((slot, it.as_ref()?)))
    }

    fn find(&self, port: &InitiatorPort) -> Option<(usize, &Registration)> {
        self.registered().find(|(_, it)| it.port == *port)
    }

    /// Whether there is a persistent reservation that gives `port` full access.
    fn admits(&self, port: &InitiatorPort) -> bool {
        self.persistent.zip(self.find(port)).is_some_and(|(it, (slot, _))| it.admits(slot))
    }
}

fn allow(is_allowed: bool) -> Result<(), Status> {
    if is_allowed { Ok(()) } else { Err(Status::ReservationConflict) }
}
