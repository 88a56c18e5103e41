//! SQL text to steps.
