//! Types, schemas, the row hash, the hash map, Row IDs and errors.
