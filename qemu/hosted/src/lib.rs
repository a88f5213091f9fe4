//! Machines in the host process: memory and a modelled card for the real driver.
