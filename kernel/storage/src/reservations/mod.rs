//! Who has reserved a disk, and who is registered with it. SCSI (SPC-4, 5.13) and NVMe have the same
//! rules, so hosts of both share one table, and can preempt each other.
//!
//! It is held in memory. It outlives sessions and resets, but only a volume's is saved, and outlives the boot.

mod changes;

use core::fmt;

use bareib_platform::{Arena, OutOfMemory, Report};

pub(crate) use self::changes::Notices;
pub use self::changes::{ReservationChange, ReservationError, ReservationNotice};
use crate::Reservation;

/// The most that one disk has.
pub const MAX_REGISTRATIONS: usize = 64;

/// What a registration belongs to: an iSCSI initiator port, or an NVMe host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registrant {
    name: heapless::String<{ Self::MAX_NAME_BYTES }>,
    host_id: Option<[u8; 16]>,
}

impl Registrant {
    /// An iSCSI name of 223 bytes, `,i,0x`, and twelve digits.
    pub const MAX_NAME_BYTES: usize = 240;

    /// The iSCSI initiator port with this name.
    pub fn iscsi(name: heapless::String<{ Self::MAX_NAME_BYTES }>) -> Self {
        Self { name, host_id: None }
    }

    /// The NVMe host with this host identifier, on all of its controllers.
    pub fn nvme(host_id: [u8; 16]) -> Self {
        let name = heapless::format!("NVMe host {:032x}", u128::from_be_bytes(host_id));
        Self { name: name.expect("42 bytes fit"), host_id: Some(host_id) }
    }

    /// Its name, which a peer has chosen.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its host identifier, if it is an NVMe host.
    pub fn host_id(&self) -> Option<[u8; 16]> {
        self.host_id
    }
}

/// Only printable ASCII is shown as it is.
impl fmt::Display for Registrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.escape_default().fmt(f)
    }
}

/// What a persistent reservation forbids, and to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReservationType {
    /// Only its holder may write.
    WriteExclusive,
    /// Only its holder may read or write.
    ExclusiveAccess,
    /// Only registrants may write.
    WriteExclusiveRegistrantsOnly,
    /// Only registrants may read or write.
    ExclusiveAccessRegistrantsOnly,
    /// Only registrants may write, and all of them hold it.
    WriteExclusiveAllRegistrants,
    /// Only registrants may read or write, and all of them hold it.
    ExclusiveAccessAllRegistrants,
}

impl ReservationType {
    /// All six, in the order in which both SCSI and NVMe number them.
    pub const ALL: [Self; 6] = [
        Self::WriteExclusive,
        Self::ExclusiveAccess,
        Self::WriteExclusiveRegistrantsOnly,
        Self::ExclusiveAccessRegistrantsOnly,
        Self::WriteExclusiveAllRegistrants,
        Self::ExclusiveAccessAllRegistrants,
    ];

    /// Whether it lets strangers read.
    pub fn lets_anyone_read(self) -> bool {
        (self as u8).is_multiple_of(2)
    }

    fn admits_registrants(self) -> bool {
        self >= Self::WriteExclusiveRegistrantsOnly
    }

    fn is_held_by_all(self) -> bool {
        self >= Self::WriteExclusiveAllRegistrants
    }
}

impl fmt::Display for ReservationType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.lets_anyone_read() { "write exclusive" } else { "exclusive access" })?;
        f.write_str(["", ", registrants only", ", all registrants"][*self as usize / 2])
    }
}

/// One registrant's entry.
#[derive(Debug)]
#[non_exhaustive]
pub struct Registration {
    /// Whose it is.
    pub registrant: Registrant,
    /// Its key, which is never zero.
    pub key: u64,
    /// Whether SCSI made it for all target ports. There is only one, so this is just reported.
    pub is_for_all_ports: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Persistent {
    kind: ReservationType,
    /// The slot of a registration. It means nothing if all hold the reservation.
    holder: usize,
}

impl Persistent {
    fn is_held_by(self, registration: usize) -> bool {
        self.kind.is_held_by_all() || self.holder == registration
    }
}

/// One disk's table.
pub struct Reservations {
    /// Who has made a SCSI RESERVE (SPC-2, 5.5.1).
    reserver: Option<Registrant>,
    registrations: &'static mut [Option<Registration>],
    persistent: Option<Persistent>,
    generation: u32,
}

impl Reservations {
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let registrations = arena.defaults(MAX_REGISTRATIONS)?;
        Ok(Self { reserver: None, registrations, persistent: None, generation: 0 })
    }

    /// Empties it, but for a reservation and its holder's slot, which is to be filled next.
    pub(crate) fn restore(&mut self, generation: u32, held: Option<(ReservationType, usize)>) {
        self.registrations.fill_with(|| None);
        (self.reserver, self.generation) = (None, generation);
        self.persistent = held.map(|(kind, holder)| Persistent { kind, holder });
    }

    pub(crate) fn restore_registration(&mut self, slot: usize, registration: Registration) {
        self.registrations[slot] = Some(registration);
    }

    /// Who has made a SCSI RESERVE, which shuts out all others.
    #[inline]
    pub fn reserver(&self) -> Option<&Registrant> {
        self.reserver.as_ref()
    }

    /// The type of the persistent reservation, if there is one.
    #[inline]
    pub fn kind(&self) -> Option<ReservationType> {
        self.persistent.map(|it| it.kind)
    }

    /// The key that stands for that reservation: its holder's, or zero if all hold it.
    pub fn holder_key(&self) -> Option<u64> {
        self.persistent.map(|it| self.sole_holder(it).map_or(0, |holder| holder.key))
    }

    /// Counts the changes to the registrations, and wraps.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Each registration, and whether it holds the reservation.
    pub fn registrations(&self) -> impl Iterator<Item = (&Registration, bool)> + Clone {
        let holds = |slot| self.persistent.is_some_and(|it| it.is_held_by(slot));
        self.registered().map(move |(slot, registration)| (registration, holds(slot)))
    }

    /// The key with which `registrant` is registered.
    pub fn key_of(&self, registrant: &Registrant) -> Option<u64> {
        self.find(registrant).map(|(_, it)| it.key)
    }

    /// Whether `registrant` alone holds the persistent reservation.
    pub fn is_held_only_by(&self, registrant: &Registrant) -> bool {
        let holder = self.persistent.and_then(|it| self.sole_holder(it));
        holder.is_some_and(|it| it.registrant == *registrant)
    }

    /// Whether there is a reservation of either kind that gives `registrant` full access.
    pub fn admits(&self, registrant: &Registrant) -> bool {
        match (&self.reserver, self.persistent.zip(self.find(registrant))) {
            (Some(reserver), _) => reserver == registrant,
            (None, Some((it, (slot, _)))) => it.kind.admits_registrants() || it.holder == slot,
            (None, None) => false,
        }
    }

    /// What holds for all others.
    pub(crate) fn for_strangers(&self) -> Option<Reservation> {
        let (is_exclusive, description) = match (&self.reserver, self.persistent) {
            (Some(port), _) => (true, Report::new(format_args!("RESERVE by {port}"))),
            (None, Some(it)) => {
                let held_by = fmt::from_fn(|f| match self.sole_holder(it) {
                    Some(holder) => write!(f, ", key {:#x} of {}", holder.key, holder.registrant),
                    None => Ok(()),
                });
                (!it.kind.lets_anyone_read(), Report::new(format_args!("{}{held_by}", it.kind)))
            }
            (None, None) => return None,
        };
        Some(Reservation { is_exclusive, description })
    }

    fn sole_holder(&self, reservation: Persistent) -> Option<&Registration> {
        let holder = self.registrations[reservation.holder].as_ref();
        holder.filter(|_| !reservation.kind.is_held_by_all())
    }

    fn registered(&self) -> impl Iterator<Item = (usize, &Registration)> + Clone {
        self.registrations.iter().enumerate().filter_map(|(slot, it)| Some((slot, it.as_ref()?)))
    }

    fn find(&self, registrant: &Registrant) -> Option<(usize, &Registration)> {
        self.registered().find(|(_, it)| it.registrant == *registrant)
    }
}
