//! Random regular expressions: whether they match, and what `substring` takes.

use elasticbuf_harness::{Cluster, Rng, Server, rounds};

use super::postgresql::outcome;

const ATOMS: [&str; 11] = ["a", "a", "b", "b", "B", "é", ".", "[ab]", "[^a]", "[ -Z]", r"\w"];
const QUANTIFIERS: [&str; 14] =
    ["", "", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0,2}", "{1,2}?"];

fn piece(random: &mut Rng, depth: u32) -> String {
    let atom = match random.u8(..20) {
        0 => return random.choice(["^", "$"]).unwrap().to_owned(),
        1..=6 if depth > 0 => format!("({})", pattern(random, depth - 1)),
        7..=8 if depth > 0 => format!("(?:{})", pattern(random, depth - 1)),
        _ => random.choice(ATOMS).unwrap().to_owned(),
    };
    atom + random.choice(QUANTIFIERS).unwrap()
}

fn pattern(random: &mut Rng, depth: u32) -> String {
    let branch = |random: &mut Rng| -> String {
        (0..random.u8(1..4)).map(|_| piece(random, depth)).collect()
    };
    let first = branch(random);
    if random.u8(..4) == 0 { format!("{first}|{}", branch(random)) } else { first }
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn regular_expressions_match_as_in_postgresql() {
    let (server, postgresql) = (Server::start(), Cluster::oracle());
    let (mut ours, mut theirs) = (server.connect(), postgresql.connect());
    let mut random = Rng::with_seed(1);
    for _ in 0..rounds(1000, 30_000) {
        let letters = ['a', 'a', 'a', 'b', 'b', 'A', 'é', 'É', '\n'];
        let text: String = (0..random.u8(..8)).map(|_| random.choice(letters).unwrap()).collect();
        let options = random.choice(["", "", "", "(?i)", "(?n)"]).unwrap();
        let pattern = format!("{options}{}", pattern(&mut random, 2));
        let sql = format!("SELECT substring('{text}' FROM '{pattern}'), '{text}' ~* '{pattern}'");
        assert_eq!(outcome(&mut ours, &sql), outcome(&mut theirs, &sql), "{sql}");
    }
}
