//! AMPs at work: catalog, transactions, insert, lookup and scan.
