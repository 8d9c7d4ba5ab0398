//! The relations that a query joins, and its quals, each with the relations that it needs.

use std::rc::Rc;

use super::Planner;
use super::equivalence::derive_equalities;
use super::rewrite::rejects_nulls;
use crate::error::Result;
use crate::sql::plan::{Expr, FromItem, JoinKind};

/// A set of relations, by their positions in the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RelSet(u128);

impl RelSet {
    const CAPACITY: usize = u128::BITS as usize;

    pub fn only(rel: usize) -> Self {
        Self(1 << rel)
    }

    /// The first `count` relations.
    fn first(count: usize) -> Self {
        (0..count).fold(Self::default(), Self::with)
    }

    pub fn with(self, rel: usize) -> Self {
        Self(self.0 | 1 << rel)
    }

    fn without(self, rel: usize) -> Self {
        Self(self.0 & !(1 << rel))
    }

    fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, rel: usize) -> bool {
        self.0 & 1 << rel != 0
    }

    pub fn is_subset(self, of: Self) -> bool {
        self.0 & !of.0 == 0
    }
}

/// An item of FROM, or all the items of a left join's right side or of a subquery that was pulled up.
pub struct Rel {
    pub items: Vec<Rc<FromItem>>,
    /// How it is joined to the others. Unless that is `Inner`, it is the join's inner side.
    pub kind: JoinKind,
    /// The quals that it can apply by itself, before any join.
    pub restrictions: Vec<Expr>,
    /// The relations that must come before it: those that its ON or its arguments read.
    pub requires: RelSet,
    /// Whether its arguments read other relations, so that it must run anew for each of their rows.
    pub is_lateral: bool,
    /// The join quals that need it, as positions in [`JoinGraph::quals`].
    pub quals: Vec<usize>,
}

pub struct JoinQual {
    pub expr: Expr,
    /// It is tested at the first join that has all of these.
    pub needs: RelSet,
    /// The left, semi or anti joined relation whose matches it decides. Otherwise it filters rows.
    pub owner: Option<usize>,
    /// The equivalence class that it comes from.
    pub class: Option<usize>,
    /// For an equality that can be hashed, the relations that each side reads.
    pub sides: Option<[RelSet; 2]>,
}

pub struct JoinGraph {
    pub rels: Vec<Rel>,
    pub quals: Vec<JoinQual>,
    /// The quals that read no relation.
    pub one_time_quals: Vec<Expr>,
    /// The items of all the relations.
    pub items: Vec<Rc<FromItem>>,
}

impl Rel {
    fn new(items: Vec<Rc<FromItem>>, kind: JoinKind) -> Self {
        let (restrictions, requires, is_lateral, quals) = Default::default();
        Self { items, kind, restrictions, requires, is_lateral, quals }
    }

    /// Whether it is planned as a query of its own.
    pub fn is_subquery(&self) -> bool {
        self.items.len() > 1 || matches!(self.kind, JoinKind::Semi | JoinKind::Anti)
    }
}

/// Adds the relations that `items` make, from the last to the first, each with the ON of its left
/// join. A left join whose NULLs `quals` reject is an inner join, and its ON goes to `quals`, where it
/// may do the same to earlier joins.
fn add_rels(items: &[Rc<FromItem>], quals: &mut Vec<Expr>, rels: &mut Vec<(Rel, Vec<Expr>)>) {
    // If the first item has a left join, all of these are its right side.
    let (mut sides, mut rest) = (Vec::new(), &items[1..]);
    while let Some(first) = rest.first() {
        let side;
        (side, rest) = rest.split_at(first.left_join.as_ref().map_or(1, |join| join.items));
        sides.push(side);
    }
    for side in sides.into_iter().rev() {
        let is_rejected =
            || side.iter().any(|item| quals.iter().any(|qual| rejects_nulls(qual, item)));
        match &side[0].left_join {
            Some(join) if !is_rejected() => {
                rels.push((Rel::new(side.to_vec(), JoinKind::Left), join.quals.clone()))
            }
            join => {
                quals.extend(join.iter().flat_map(|join| &join.quals).cloned());
                add_rels(side, quals, rels);
            }
        }
    }
    rels.push((Rel::new(items[..1].to_vec(), JoinKind::Inner), Vec::new()));
}

impl JoinGraph {
    /// `rescanned` says that the plan will run many times, for different values of outer registers.
    pub fn new(
        planner: &Planner,
        items: &[Rc<FromItem>],
        mut quals: Vec<Expr>,
        rescanned: bool,
    ) -> Result<Self> {
        let mut written = Vec::with_capacity(items.len());
        add_rels(items, &mut quals, &mut written);
        // `owned` has the quals that each left, semi or anti join owns.
        let (mut rels, mut owned) = (Vec::new(), Vec::new());
        for (rel, on) in written.into_iter().rev() {
            owned.push((rels.len(), planner.rewrite_quals(items, on)?));
            rels.push(rel);
        }
        let mut filters = Vec::new();
        for qual in planner.rewrite_quals(items, quals)? {
            planner.session.server.check_interrupts()?;
            let has_room = rels.len() < RelSet::CAPACITY;
            match has_room.then(|| planner.pull_up(&qual, items, rescanned)).transpose()?.flatten()
            {
                Some(subquery) => {
                    owned.push((rels.len(), subquery.quals));
                    rels.push(Rel::new(subquery.items, subquery.kind));
                }
                None => filters.push(qual),
            }
        }

        let all_items = rels.iter().flat_map(|rel| rel.items.iter().cloned()).collect();
        let mut graph = Self { rels, quals: vec![], one_time_quals: vec![], items: all_items };
        for position in 0..graph.rels.len() {
            let arguments = graph.rels[position].items.iter().flat_map(|item| item.arguments());
            let reads = arguments.map(|arg| graph.rels_read_by(arg));
            let requires = reads.fold(RelSet::default(), RelSet::union).without(position);
            graph.rels[position].requires = requires;
            graph.rels[position].is_lateral = !requires.is_empty();
        }
        for (owner, quals) in owned {
            quals.into_iter().for_each(|qual| graph.add_owned_qual(owner, qual));
        }
        for (qual, class) in derive_equalities(items, filters) {
            planner.session.server.check_interrupts()?;
            graph.add_filter(qual, class);
        }
        Ok(graph)
    }

    fn rels_read_by(&self, expr: &Expr) -> RelSet {
        let Some(register) = expr.as_register() else {
            return expr
                .args
                .iter()
                .fold(RelSet::default(), |set, arg| set.union(self.rels_read_by(arg)));
        };
        let rel =
            self.rels.iter().position(|rel| rel.items.iter().any(|item| item.fills(register)));
        rel.map_or(RelSet::default(), RelSet::only)
    }

    fn add_owned_qual(&mut self, owner: usize, expr: Expr) {
        // A volatile qual is tested for each pair of rows of the join as it was written.
        let reads =
            if expr.is_volatile() { RelSet::first(owner) } else { self.rels_read_by(&expr) };
        let (others, rel) = (reads.without(owner), &mut self.rels[owner]);
        if others.is_empty() {
            return rel.restrictions.push(expr);
        }
        rel.requires = rel.requires.union(others);
        self.add_join_qual(expr, others.with(owner), Some(owner), None);
    }

    fn add_filter(&mut self, expr: Expr, class: Option<usize>) {
        let needs = match expr.is_volatile() {
            true => RelSet::first(self.rels.len()),
            false => self.rels_read_by(&expr),
        };
        if needs.is_empty() {
            return self.one_time_quals.push(expr);
        }
        // A filter on the inner side of a left join must see the NULLs that the join adds.
        let mut rels = self.rels.iter_mut().enumerate();
        match rels.find(|(at, rel)| needs == RelSet::only(*at) && rel.kind == JoinKind::Inner) {
            Some((_, rel)) => rel.restrictions.push(expr),
            None => self.add_join_qual(expr, needs, None, class),
        }
    }

    fn add_join_qual(
        &mut self,
        expr: Expr,
        needs: RelSet,
        owner: Option<usize>,
        class: Option<usize>,
    ) {
        let equality = expr.as_equality().filter(|_| !expr.is_volatile());
        let sides = equality.map(|(a, b)| [self.rels_read_by(a), self.rels_read_by(b)]);
        for (_, rel) in self.rels.iter_mut().enumerate().filter(|(at, _)| needs.contains(*at)) {
            rel.quals.push(self.quals.len());
        }
        self.quals.push(JoinQual { expr, needs, owner, class, sides });
    }

    /// The quals to test when `rel` is joined to the relations `outer`.
    pub fn quals_for(&self, outer: RelSet, rel: usize) -> Vec<usize> {
        let (mut chosen, mut classes) = (Vec::new(), Vec::new());
        for &position in &self.rels[rel].quals {
            let JoinQual { needs, class, .. } = self.quals[position];
            if needs.is_subset(outer.with(rel)) && class.is_none_or(|c| !classes.contains(&c)) {
                chosen.push(position);
                classes.extend(class);
            }
        }
        chosen
    }

    pub fn items_of(&self, set: RelSet) -> impl Iterator<Item = &Rc<FromItem>> {
        let rels = self.rels.iter().enumerate().filter(move |(at, _)| set.contains(*at));
        rels.flat_map(|(_, rel)| &rel.items)
    }
}

impl JoinQual {
    /// The side that reads only other relations and the side that reads only `rel`, if this is
    /// such an equality.
    pub fn as_key_of(&self, rel: usize) -> Option<(&Expr, &Expr)> {
        let (sides, args) = (self.sides?, &self.expr.args);
        let inner = sides.iter().position(|&side| side == RelSet::only(rel))?;
        let outer = sides[1 - inner];
        (!outer.is_empty() && !outer.contains(rel)).then(|| (&args[1 - inner], &args[inner]))
    }
}
