//! What a member publishes. It is text, a field to a line, so that an operator can read it.
//!
//! Sizes are bytes. A reader skips the fields that it does not know, so that more can be added.

use std::fmt;
use std::str::FromStr;

use super::bid::Bid;
use super::curve::Curve;
use crate::sizing::limits::LimitScope;
use crate::sizing::status::AutosizeState;

const FIRST_LINE: &str = "elasticbuf group member, format 1";
const LAST_LINE: &str = "end";
// Bounds that no real member reaches, and under which no sum overflows.
const LARGEST_SIZE: u64 = 1 << 50;
const MOST_READS: f64 = 1e12;
const LONGEST_NAME: usize = 80;

#[derive(Clone, Debug, PartialEq)]
pub struct MemberRecord {
    pub name: String,
    pub state: AutosizeState,
    /// Its size, or the size that it is growing to.
    pub held: u64,
    /// The part of that which the kernel does not count yet.
    pub unbacked: u64,
    pub wanted: u64,
    pub share: u64,
    /// The budget that it worked its share out from.
    pub budget: u64,
    pub vote: Vote,
    pub max_percent: u64,
    /// Of the limits that it is under.
    pub scopes: Vec<LimitScope>,
    pub bid: Bid,
}

/// A member's setting for the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vote {
    /// 0 is what the memory limit leaves.
    pub budget: u64,
    /// When it began to say so, in milliseconds since 1970.
    pub since: u64,
}

impl fmt::Display for MemberRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, state, vote, bid, .. } = self;
        writeln!(f, "{FIRST_LINE}\nname {}\nstate {}", printable(name), state.name())?;
        for (field, bytes) in [
            ("size", bid.size),
            ("held", self.held),
            ("unbacked", self.unbacked),
            ("min", bid.min),
            ("max", bid.max),
            ("wanted", self.wanted),
            ("share", self.share),
            ("budget", self.budget),
            ("budget_setting", vote.budget),
        ] {
            writeln!(f, "{field} {}", bytes.min(LARGEST_SIZE))?;
        }
        writeln!(f, "budget_setting_since {}\npaused {}", vote.since, bid.is_paused)?;
        writeln!(f, "references_per_second {:.2}", bid.references_per_second)?;
        writeln!(f, "max_percent {}\nread_seconds {:.9}", self.max_percent, bid.read_seconds)?;
        write!(f, "sample_weight {:.2}\nscopes", bid.sample_weight)?;
        self.scopes.iter().try_for_each(|scope| write!(f, " {scope}"))?;
        f.write_str("\ncurve")?;
        bid.curve.points().iter().try_for_each(|(size, reads)| write!(f, " {size}={reads:.2}"))?;
        writeln!(f, "\n{LAST_LINE}")
    }
}

impl FromStr for MemberRecord {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines: Vec<_> = text.lines().collect();
        let [FIRST_LINE, lines @ .., LAST_LINE] = &lines[..] else {
            return Err("it is not a whole record of format 1".to_owned());
        };
        let fields =
            RecordFields(lines.iter().map(|it| it.split_once(' ').unwrap_or((it, ""))).collect());
        let bid = Bid {
            size: fields.read("size", size)?,
            min: fields.read("min", size)?,
            max: fields.read("max", size)?,
            is_paused: fields.read("paused", |text| text.parse().ok())?,
            references_per_second: fields.read("references_per_second", rate)?,
            sample_weight: fields.read("sample_weight", rate)?,
            read_seconds: fields.read_or("read_seconds", Bid::fixed(0).read_seconds, rate)?,
            curve: fields.read("curve", curve)?,
        };
        let scopes = |text: &str| text.split_whitespace().map(|word| word.parse().ok()).collect();
        Ok(Self {
            name: fields.read("name", |text| Some(printable(text)))?,
            state: fields.read("state", AutosizeState::from_name)?,
            held: fields.read("held", |text| size(text).filter(|&held| held >= bid.size))?,
            unbacked: fields.read("unbacked", |text| size(text).filter(|&it| it <= bid.size))?,
            wanted: fields.read("wanted", size)?,
            share: fields.read("share", size)?,
            budget: fields.read("budget", size)?,
            vote: Vote {
                budget: fields.read("budget_setting", size)?,
                since: fields.read("budget_setting_since", |text| text.parse().ok())?,
            },
            max_percent: fields.read_or("max_percent", 100, percent)?,
            scopes: fields.read("scopes", scopes)?,
            bid,
        })
    }
}

struct RecordFields<'a>(Vec<(&'a str, &'a str)>);

impl RecordFields<'_> {
    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, String> {
        let text = self.0.iter().find(|field| field.0 == name).map(|field| field.1);
        text.and_then(parse).ok_or_else(|| format!("its field \"{name}\" is missing or impossible"))
    }

    /// For a field that a member need not give.
    fn read_or<T>(
        &self,
        name: &str,
        default: T,
        parse: fn(&str) -> Option<T>,
    ) -> Result<T, String> {
        let is_given = self.0.iter().any(|field| field.0 == name);
        if is_given { self.read(name, parse) } else { Ok(default) }
    }
}

fn size(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&bytes| bytes <= LARGEST_SIZE)
}

fn percent(text: &str) -> Option<u64> {
    text.parse().ok().filter(|percent| (1..=100).contains(percent))
}

fn rate(text: &str) -> Option<f64> {
    text.parse().ok().filter(|rate| (0.0..=MOST_READS).contains(rate))
}

fn curve(text: &str) -> Option<Curve> {
    let point = |word: &str| word.split_once('=').and_then(|(at, reads)| size(at).zip(rate(reads)));
    let points: Vec<_> = text.split(' ').map(point).collect::<Option<_>>()?;
    points.is_sorted_by(|left, right| left.1 >= right.1).then(|| Curve::new(points))?
}

/// Names end up in logs and on terminals.
fn printable(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_graphic() || c == ' ';
    name.chars().take(LONGEST_NAME).map(|c| if is_plain(c) { c } else { '?' }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record() -> MemberRecord {
        let curve = Curve::new(vec![(0, 90.5), (8 << 20, 0.0)]).unwrap();
        MemberRecord {
            name: "db:5544".to_owned(),
            state: AutosizeState::WantingMore,
            held: 6,
            unbacked: 1,
            wanted: 7,
            share: 8,
            budget: 9,
            vote: Vote { budget: 10, since: 11 },
            max_percent: 25,
            scopes: vec![0, u64::MAX],
            bid: Bid { min: 2, max: 12, sample_weight: 0.25, curve, ..Bid::fixed(4) },
        }
    }

    #[test]
    fn a_record_reads_back_and_no_part_of_one_does() {
        let text = record().to_string();
        assert_eq!(text.replace("\nheld", "\nnovelty 1\nheld").parse(), Ok(record()));
        for length in 0..text.len() - 1 {
            assert!(text[..length].parse::<MemberRecord>().is_err(), "{length}");
        }
    }

    #[test]
    fn impossible_figures_are_refused() {
        for (good, bad) in [
            ("size 4", "size 18446744073709551615"),
            ("size 4", "size -4"),
            ("held 6", "held 3"),
            ("0=90.50", "0=NaN"),
            ("0=90.50", "0=inf"),
            ("=0.00", "=91"),
            ("8388608=", "0="),
            ("weight 0.25", "weight -1"),
            ("percent 25", "percent 0"),
            ("read_seconds 0.", "read_seconds -1."),
        ] {
            let text = record().to_string().replace(good, bad);
            assert!(text.parse::<MemberRecord>().is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn any_name_stays_one_printable_field(name in "(?s).{0,100}") {
            let read: MemberRecord = MemberRecord { name, ..record() }.to_string().parse().unwrap();
            prop_assert!(read.name.chars().all(|c| (' '..='~').contains(&c)));
            prop_assert_eq!(read.bid, record().bid);
        }
    }
}
