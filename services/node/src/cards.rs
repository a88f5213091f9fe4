//! The machine's cards: those that the driver may choose from, and those that are left alone.

use bareib_mlx4::{Mlx4, ProbeError};
use bareib_platform::{Arena, PciAddress, PciFunction};

use crate::StartError;
use crate::console::Screen;

/// So many unused cards are named in the log.
const MAX_UNUSED: usize = 16;

/// Collects the cards as the PCI scan finds them.
pub(crate) struct Cards<P: PciFunction> {
    /// What `card=` names.
    wanted: Option<PciAddress>,
    driver: Option<Mlx4<P>>,
    unused: UnusedCards,
}

/// Each card with what is wrong with it, or with nothing if `card=` names another.
#[derive(Default)]
pub(crate) struct UnusedCards {
    cards: heapless::Vec<(PciAddress, Option<ProbeError>), MAX_UNUSED>,
    is_logged: bool,
}

impl<P: PciFunction> Cards<P> {
    pub(crate) fn new(wanted: Option<PciAddress>) -> Self {
        Self { wanted, driver: None, unused: UnusedCards::default() }
    }

    pub(crate) fn add(&mut self, function: P, arena: &mut Arena) {
        let address = function.address();
        let outcome = match &mut self.driver {
            _ if self.wanted.is_some_and(|wanted| wanted != address) => {
                bareib_mlx4::cut_off(function);
                Err(None)
            }
            Some(driver) => driver.add_alternative(function).map_err(Some),
            none => Mlx4::new(function, arena).map(|driver| *none = Some(driver)).map_err(Some),
        };
        if let Err(error) = outcome {
            _ = self.unused.cards.push((address, error));
        }
    }

    pub(crate) fn finish(self) -> Result<(Mlx4<P>, UnusedCards), StartError> {
        let Self { wanted, driver, unused } = self;
        match (driver, unused.cards.iter().find_map(|&(_, error)| error), wanted) {
            (Some(driver), ..) => Ok((driver, unused)),
            (_, Some(error), _) => Err(StartError::Card(error)),
            (_, _, Some(wanted)) if !unused.cards.is_empty() => {
                Err(StartError::NoSuchCard { wanted, first: unused.cards[0].0 })
            }
            _ => Err(StartError::NoCard),
        }
    }
}

impl UnusedCards {
    /// Names them all, when the driver has made its choice. Later calls do nothing.
    pub(crate) fn log(&mut self, screen: &mut Screen<'_>, driver: &Mlx4<impl PciFunction>) {
        if core::mem::replace(&mut self.is_logged, true) {
            return;
        }
        let chosen = driver.address();
        let alternatives = driver.alternatives().map(|address| (address, None));
        for (address, error) in self.cards.iter().copied().chain(alternatives) {
            match error {
                Some(error) => screen.log(format_args!("card: {address} is not used: {error}")),
                None => screen.log(format_args!(
                    "card: {chosen} is used and {address} is not; `card=` chooses"
                )),
            }
        }
    }
}
