//! The `elasticbuf` command.

fn main() {}
