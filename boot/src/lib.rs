//! Entry stubs that turn a boot protocol into one description of the machine.
