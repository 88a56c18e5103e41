//! The AMPs' executors and the rings between them.
