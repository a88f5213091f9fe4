//! The exports that clients can ask for, within the table that also has pools and vacancies.

use core::iter::Filter;
use core::ops::Index;
use core::slice;

use crate::Export;

/// Every export of the settings and every volume, served or not.
#[derive(Clone, Copy, Default)]
pub struct Exports<'a>(pub(crate) &'a [Export]);

impl<'a> Exports<'a> {
    /// Those of the settings come first, in their order.
    pub fn iter(self) -> <Self as IntoIterator>::IntoIter {
        self.0.iter().filter(|export| export.is_listed)
    }

    /// How many there are.
    pub fn len(self) -> usize {
        self.iter().count()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }
}

impl<'a> IntoIterator for Exports<'a> {
    type Item = &'a Export;
    type IntoIter = Filter<slice::Iter<'a, Export>, fn(&&Export) -> bool>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Index<usize> for Exports<'_> {
    type Output = Export;

    fn index(&self, index: usize) -> &Export {
        self.iter().nth(index).expect("there are not so many exports")
    }
}
