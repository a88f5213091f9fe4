//! A read-only HTTP service: status page, JSON and Prometheus metrics.
