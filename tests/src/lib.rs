//! The simulation: real nodes, card model and fabric in one process, on virtual time.
