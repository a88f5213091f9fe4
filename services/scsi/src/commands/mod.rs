//! What each command means. Nothing here moves data or changes state.

mod block;
pub(crate) mod inquiry;
pub(crate) mod mode;
pub(crate) mod reports;
pub(crate) mod table;
pub(crate) mod work;

use bareib_platform::DiskInfo;
use bareib_storage::Operation;

use self::mode::Modes;
use self::reports::Report;
use self::work::Work;
use crate::bytes::number;
use crate::sense::require;
use crate::{Sense, Transfer};

/// A command, and what it is judged against.
pub(crate) struct Request<'a> {
    pub(crate) cdb: &'a [u8; 16],
    pub(crate) transfer: Transfer,
    pub(crate) disk: &'a DiskInfo,
    pub(crate) is_read_only: bool,
    pub(crate) is_ready: bool,
    pub(crate) saves_reservations: bool,
    pub(crate) modes: Modes,
}

/// What a valid command needs done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    /// An operation without data, which ends before the work begins.
    pub(crate) prelude: Option<Operation>,
    pub(crate) work: Work,
    /// The data that the CDB asks for.
    pub(crate) data: Transfer,
}

type Decoded = Result<Plan, Sense>;

impl Plan {
    fn new(work: Work, data: Transfer) -> Self {
        Self { prelude: None, work, data }
    }

    fn only(operation: Operation) -> Self {
        Self { prelude: Some(operation), ..Self::default() }
    }

    fn after_flush(self, is_needed: bool) -> Self {
        Self { prelude: is_needed.then_some(Operation::Flush), ..self }
    }

    pub(crate) fn report(report: Report, allocation_length: &[u8]) -> Self {
        Self::new(Work::Report(report), Transfer::In(number(allocation_length) as u32))
    }
}

fn test_unit_ready(request: &Request<'_>) -> Decoded {
    if request.is_ready { Ok(Plan::default()) } else { Err(Sense::NOT_READY) }
}

/// Stopping only flushes: the unit is shared, and has no motor.
fn start_stop(request: &Request<'_>) -> Decoded {
    const START: u8 = 0x01;
    const LOAD_OR_EJECT: u8 = 0x02;
    const NO_FLUSH: u8 = 0x04;
    const POWER_CONDITION: u8 = 0xf0;
    require(request.cdb[3] & 0x0f == 0, 3)?;
    require(request.cdb[4] & (POWER_CONDITION | LOAD_OR_EJECT) == 0, 4)?;
    Ok(Plan::default().after_flush(request.cdb[4] & (START | NO_FLUSH) == 0))
}

/// The medium cannot be removed either way.
fn prevent_allow(request: &Request<'_>) -> Decoded {
    require(request.cdb[4] & 0x02 == 0, 4).map(|()| Plan::default())
}

fn reserve_or_release(request: &Request<'_>) -> Decoded {
    const THIRD_PARTY_OR_EXTENT: u8 = 0x1f;
    require(request.cdb[1] & THIRD_PARTY_OR_EXTENT == 0, 1)?;
    let work = if request.cdb[0] & 1 == 0 { Work::Reserve } else { Work::Release };
    Ok(Plan::new(work, Transfer::None))
}

fn mode_select(request: &Request<'_>) -> Decoded {
    const PAGE_FORMAT: u8 = 0x10;
    const SAVE: u8 = 0x01;
    let cdb = request.cdb;
    let length = number(if mode::is_long(cdb) { &cdb[7..9] } else { &cdb[4..5] });
    require(cdb[1] & SAVE == 0 && (cdb[1] & PAGE_FORMAT != 0 || length == 0), 1)?;
    Ok(Plan::new(Work::SelectModes, Transfer::Out(length as u32)))
}

fn persistent_reserve_out(request: &Request<'_>) -> Decoded {
    let length = crate::reservations::check_out_cdb(request.cdb)?;
    Ok(Plan::new(
        Work::ChangeReservations {
            drains: request.saves_reservations || crate::reservations::aborts(request.cdb),
        },
        Transfer::Out(length),
    ))
}
