//! Durable, transactional tables and indexes.
