//! TCP connections and ICMP echo over an IP link, on smoltcp.
