//! Lists of services, as types.

use core::fmt::Debug;

use crate::{Needs, NodeSettings, Service, Setup, StartError};

/// The services of a node: one [`Service`], or a tuple of up to 16 such lists.
///
/// They are started and polled in the order of the list. There can be 32 in all.
pub trait Services: 'static {
    /// The settings of them all.
    #[doc(hidden)]
    type Values: Clone + Debug + Default + PartialEq;

    /// Whether any of them [uses disks](Service::USES_DISKS).
    const ANY_USES_DISKS: bool;

    /// The name of the `index`th of their keys and what it expects, or else how many keys there are.
    #[doc(hidden)]
    fn key(index: usize) -> Result<(&'static str, &'static str), usize>;

    /// Sets the `index`th of their keys.
    #[doc(hidden)]
    fn set(values: &mut Self::Values, index: usize, value: &str) -> Option<()>;

    #[doc(hidden)]
    fn add_needs(values: &Self::Values, node: &NodeSettings, needs: &mut Needs);

    #[doc(hidden)]
    fn start_all(values: &Self::Values, setup: &mut Setup<'_>) -> Result<(), StartError>;
}

impl<S: Service> Services for S {
    type Values = S::Settings;

    const ANY_USES_DISKS: bool = S::USES_DISKS;

    fn key(index: usize) -> Result<(&'static str, &'static str), usize> {
        S::KEYS.get(index).map(|key| (key.name, key.expected)).ok_or(S::KEYS.len())
    }

    fn set(values: &mut S::Settings, index: usize, value: &str) -> Option<()> {
        (S::KEYS.get(index)?.set)(values, value)
    }

    fn add_needs(values: &S::Settings, node: &NodeSettings, needs: &mut Needs) {
        if S::is_enabled(values, node) {
            S::needs(values, needs);
        }
    }

    fn start_all(values: &S::Settings, setup: &mut Setup<'_>) -> Result<(), StartError> {
        if S::is_enabled(values, setup.node) { setup.start::<S>(values) } else { Ok(()) }
    }
}

impl Services for () {
    type Values = ();

    const ANY_USES_DISKS: bool = false;

    fn key(_: usize) -> Result<(&'static str, &'static str), usize> {
        Err(0)
    }

    fn set(_: &mut (), _: usize, _: &str) -> Option<()> {
        None
    }

    fn add_needs(_: &(), _: &NodeSettings, _: &mut Needs) {}

    fn start_all(_: &(), _: &mut Setup<'_>) -> Result<(), StartError> {
        Ok(())
    }
}

/// A tuple is its first list, followed by the tuple of the others.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Services, $($rest: Services),*> Services for ($first, $($rest,)*) {
            type Values = ($first::Values, <($($rest,)*) as Services>::Values);

            const ANY_USES_DISKS: bool = $first::ANY_USES_DISKS $(|| $rest::ANY_USES_DISKS)*;

            fn key(index: usize) -> Result<(&'static str, &'static str), usize> {
                $first::key(index).or_else(|passed| {
                    <($($rest,)*)>::key(index - passed).map_err(|count| passed + count)
                })
            }

            fn set(values: &mut Self::Values, index: usize, value: &str) -> Option<()> {
                match $first::key(index) {
                    Ok(_) => $first::set(&mut values.0, index, value),
                    Err(passed) => <($($rest,)*)>::set(&mut values.1, index - passed, value),
                }
            }

            fn add_needs(values: &Self::Values, node: &NodeSettings, needs: &mut Needs) {
                $first::add_needs(&values.0, node, needs);
                <($($rest,)*)>::add_needs(&values.1, node, needs);
            }

            fn start_all(values: &Self::Values, setup: &mut Setup<'_>) -> Result<(), StartError> {
                $first::start_all(&values.0, setup)?;
                <($($rest,)*)>::start_all(&values.1, setup)
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
