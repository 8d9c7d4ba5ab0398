//! Roots, powers and logarithms of random numerics, digit for digit.

use elasticbuf_harness::{Cluster, Rng, Server, rounds};

use super::postgresql::outcome;

const SPECIAL: [&str; 12] =
    ["0", "1", "-1", "2", "-3", "0.5", "-0.5", "10", "1.000", "NaN", "Infinity", "-Infinity"];

fn number(random: &mut Rng, most_integer_digits: u64) -> String {
    let digits = |random: &mut Rng, most| -> String {
        (0..random.u64(..most + 1)).map(|_| random.u64(..10).to_string()).collect()
    };
    let (whole, fraction) = (digits(random, most_integer_digits), digits(random, 24));
    let zeros = "0".repeat(random.usize(..20));
    match random.u64(..8) {
        0 => format!("0{whole}"),
        1 => format!("-0{whole}.{fraction}"),
        2 => format!("0.{zeros}{fraction}"),
        3 => format!("1.{zeros}{fraction}"),
        _ => format!("0{whole}.{}", &fraction[..fraction.len() / 4]),
    }
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn numeric_functions_give_postgresqls_digits() {
    let (server, postgresql) = (Server::start(), Cluster::oracle());
    let (mut ours, mut theirs) = (server.connect(), postgresql.connect());
    let special = SPECIAL.iter().flat_map(|x| SPECIAL.map(|y| (x.to_string(), y.to_owned())));
    // PostgreSQL may round the last digit wrongly in rare cases, so the numbers are always the same.
    let mut random = Rng::with_seed(1);
    let random =
        (0..rounds(400, 20_000)).map(|_| (number(&mut random, 30), number(&mut random, 2)));
    for (x, y) in special.chain(random) {
        let (x, y) = (format!("'{x}'::numeric"), format!("'{y}'::numeric"));
        let calls = format!("sqrt({x}); ln({x}); log({x}); exp({y}); log({y}, {x}); {x} ^ {y}");
        for sql in calls.split("; ").map(|call| format!("SELECT {call}")) {
            assert_eq!(outcome(&mut ours, &sql), outcome(&mut theirs, &sql), "{sql}");
        }
    }
}
