//! Makes the tables of `docs/performance.md` from `benches/figures.tsv`.

fn main() {
    elasticbuf_harness::figures::write_page();
}
