//! The manual's figures are those that the benchmarks recorded.

use std::fs;

use elasticbuf_harness::figures::{PAGE, page_with_figures};

#[test]
fn the_page_agrees_with_the_file_of_figures() {
    let is_current = fs::read_to_string(PAGE).unwrap() == page_with_figures();
    assert!(is_current, "run `cargo run -p elasticbuf-harness --bin write-page`");
}
