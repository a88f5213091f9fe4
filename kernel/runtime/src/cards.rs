//! The machine's cards: those that the driver may choose from, and those that are left alone.

use bareib_infiniband::Card;
use bareib_platform::{Arena, PciAddress, PciFunction};

use crate::StartError;
use crate::console::Console;

/// So many unused cards are named in the log.
const MAX_UNUSED: usize = 16;

/// Collects the cards as the PCI scan finds them.
pub(crate) struct Cards<C: Card> {
    /// What `card=` names.
    wanted: Option<PciAddress>,
    driver: Option<C>,
    unused: UnusedCards<C>,
}

/// Each card with what is wrong with it, or with nothing if `card=` names another.
pub(crate) struct UnusedCards<C: Card> {
    cards: heapless::Vec<(PciAddress, Option<C::Error>), MAX_UNUSED>,
    is_logged: bool,
}

impl<C: Card> Cards<C> {
    pub(crate) fn new(wanted: Option<PciAddress>) -> Self {
        Self {
            wanted,
            driver: None,
            unused: UnusedCards { cards: heapless::Vec::new(), is_logged: false },
        }
    }

    pub(crate) fn add(&mut self, function: C::Function, arena: &mut Arena) {
        let address = function.address();
        let outcome = match &mut self.driver {
            _ if self.wanted.is_some_and(|wanted| wanted != address) => {
                C::cut_off(function);
                Err(None)
            }
            Some(driver) => driver.add_alternative(function).map_err(Some),
            none => C::probe(function, arena).map(|driver| *none = Some(driver)).map_err(Some),
        };
        if let Err(error) = outcome {
            _ = self.unused.cards.push((address, error));
        }
    }

    pub(crate) fn finish(self) -> Result<(C, UnusedCards<C>), StartError> {
        let Self { wanted, driver, unused } = self;
        match (driver, unused.cards.iter().find_map(|&(_, error)| error), wanted) {
            (Some(driver), ..) => Ok((driver, unused)),
            (_, Some(error), _) => Err(StartError::card(error)),
            (_, _, Some(wanted)) if !unused.cards.is_empty() => {
                Err(StartError::NoSuchCard { family: C::FAMILY, wanted, first: unused.cards[0].0 })
            }
            _ => Err(StartError::NoCard { family: C::FAMILY }),
        }
    }
}

impl<C: Card> UnusedCards<C> {
    /// Names them all, when the driver has made its choice. Later calls do nothing.
    pub(crate) fn log(&mut self, console: &mut Console<'_>, driver: &C) {
        if core::mem::replace(&mut self.is_logged, true) {
            return;
        }
        let chosen = driver.address();
        let alternatives = driver.alternatives().map(|address| (address, None));
        for (address, error) in self.cards.iter().copied().chain(alternatives) {
            match error {
                Some(error) => console.log(format_args!("card: {address} is not used: {error}")),
                None => console.log(format_args!(
                    "card: {chosen} is used and {address} is not; `card=` chooses"
                )),
            }
        }
    }
}
