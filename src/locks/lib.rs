//! Lock table, gatekeeper and deadlock detection as pure state machines.
