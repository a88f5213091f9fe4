//! Asynchronous events, and the logs that they point to.

use bareib_storage::{Export, ReservationNotice, Transports};

use crate::context::Context;

/// Beyond this, a notification shows only as a gap in the count.
const MAX_NOTIFICATIONS: usize = 8;

bitflags::bitflags! {
    /// Kinds of event. The first two have their bits of the Asynchronous Event Configuration.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub(crate) struct Notices: u32 {
        const NAMESPACE = 1 << 8;
        const DISCOVERY = 1 << 31;
        const RESERVATION = 1 << 30;
    }
}

/// What can change about a namespace.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    blocks: u64,
    is_protected: bool,
}

impl Attributes {
    pub(crate) fn of(export: &Export) -> Self {
        Self {
            blocks: export.disk().map_or(0, |disk| disk.blocks),
            is_protected: export.is_read_only() || export.fence().is_write_protected,
        }
    }
}

#[derive(Default)]
pub(crate) struct Events {
    /// The Asynchronous Event Configuration.
    pub(crate) configuration: u32,
    /// The Reservation Notification Mask.
    pub(crate) reservation_mask: u32,
    /// What has happened since the host last read its log.
    unread: Notices,
    /// Which of those it has been told of. It is not told again until it has read the log.
    reported: Notices,
    /// The number and type of each reservation notification that it has not read.
    notifications: heapless::Deque<(u64, u8), MAX_NOTIFICATIONS>,
    notification_count: u64,
    /// How its namespace was at the last look.
    pub(crate) namespace: Attributes,
}

impl Events {
    /// The result for an Asynchronous Event Request, if there is something to tell.
    pub(crate) fn next_report(&mut self) -> Option<u32> {
        let enabled = Notices::from_bits_truncate(self.configuration) | Notices::RESERVATION;
        let notice = ((self.unread - self.reported) & enabled).iter().next()?;
        self.reported |= notice;
        // The type, its information, and the log page.
        Some(u32::from_le_bytes(match notice {
            Notices::NAMESPACE => [2, 0x00, 0x04, 0],
            Notices::DISCOVERY => [2, 0xf0, 0x70, 0],
            _ => [6, 0x00, 0x80, 0],
        }))
    }

    pub(crate) fn is_unread(&self, notice: Notices) -> bool {
        self.unread.contains(notice)
    }

    /// The oldest reservation notification, and how many follow it.
    pub(crate) fn notification(&self) -> Option<((u64, u8), usize)> {
        Some((*self.notifications.front()?, self.notifications.len() - 1))
    }

    /// The host has read a log to its end. It may have asked to retain the event.
    pub(crate) fn note_read(&mut self, notice: Notices, retains: bool) {
        if notice == Notices::RESERVATION {
            self.notifications.pop_front();
        }
        if !retains {
            self.reported -= notice;
            self.unread
                .set(notice, notice == Notices::RESERVATION && !self.notifications.is_empty());
        }
    }

    fn notify(&mut self, kind: u8) {
        if self.reservation_mask & 1 << kind == 0 {
            self.notification_count += 1;
            _ = self.notifications.push_back((self.notification_count, kind));
            self.unread |= Notices::RESERVATION;
        }
    }
}

impl Context<'_> {
    /// Tells hosts what others have done to their registrations.
    #[inline]
    pub(crate) fn pass_on_reservation_notices(&mut self) {
        while let Some((export, registrant, notice)) =
            self.storage.next_reservation_notice(Transports::NVME)
        {
            let kind = match notice {
                ReservationNotice::RegistrationPreempted => 1,
                ReservationNotice::ReservationReleased => 2,
                ReservationNotice::ReservationPreempted => 3,
                // The export itself stops whatever has not reached the drive.
                ReservationNotice::Abort => continue,
            };
            for (index, controller) in self.target.controllers.iter_mut().enumerate() {
                let Some(controller) = controller else { continue };
                if (controller.export, Some(controller.names.host_id))
                    == (Some(export), registrant.host_id())
                {
                    controller.events.notify(kind);
                    self.target.woken.insert(index);
                }
            }
        }
    }

    /// Tells hosts of a change in size or write protection, and if `has_new_list`, in which exports are served.
    #[cold]
    pub(crate) fn pass_on_changes(&mut self, has_new_list: bool) {
        self.end_revoked_controllers();
        self.target.generation += u64::from(has_new_list);
        for (index, controller) in self.target.controllers.iter_mut().enumerate() {
            let Some(controller) = controller else { continue };
            let events = &mut controller.events;
            let (notice, has_changed) = match controller.export {
                Some(id) => {
                    let now = Attributes::of(self.storage.export(id));
                    (Notices::NAMESPACE, core::mem::replace(&mut events.namespace, now) != now)
                }
                None => (Notices::DISCOVERY, has_new_list),
            };
            if has_changed {
                events.unread |= notice;
                self.target.woken.insert(index);
            }
        }
    }
}
