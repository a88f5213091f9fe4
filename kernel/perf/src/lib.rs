//! iperf2 and iperf3 without an operating system.
