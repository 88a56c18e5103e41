//! Protocol, connections, authentication and metrics.
