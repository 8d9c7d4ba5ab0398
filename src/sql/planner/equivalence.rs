//! Equivalence classes: sets of columns that the quals make equal to each other.
//!
//! From `a = b AND b = c` follows `a = c`, which lets any two of the three tables be joined first.
//! With `c = 7` as well, each table can be narrowed by itself and no join qual is left.

use std::collections::HashMap;
use std::rc::Rc;

use crate::sql::plan::{Comparison, Expr, FromItem, Register};

#[derive(Default)]
struct Class {
    /// Each with the position of its item.
    columns: Vec<(Expr, usize)>,
    /// The values that the columns equal. They read no column of the query.
    constants: Vec<Expr>,
}

#[derive(Default)]
struct Classes {
    /// A class that was merged into another is left empty.
    classes: Vec<Class>,
    class_of: HashMap<Register, usize>,
}

/// Replaces the equalities among `quals` with all that follow from them. Join quals that come from
/// one class are given its number: a join needs only one of those.
pub fn derive_equalities(items: &[Rc<FromItem>], quals: Vec<Expr>) -> Vec<(Expr, Option<usize>)> {
    let item_of = |register| items.iter().position(|item| item.fills(register));
    let column = |expr: &Expr| expr.as_register().and_then(item_of);
    let is_constant = |expr: &Expr| !expr.reads(|s| item_of(s).is_some()) && !expr.is_volatile();
    let (mut classes, mut others) = (Classes::default(), Vec::new());
    for qual in quals {
        let sides = qual.as_equality().filter(|(left, right)| !left.same_as(right));
        match sides.map(|(left, right)| (left, column(left), right, column(right))) {
            Some((left, Some(left_item), right, Some(right_item))) => {
                let pair = (classes.find(left, left_item), classes.find(right, right_item));
                classes.merge(pair.0, pair.1);
            }
            Some((column, Some(item), value, None) | (value, None, column, Some(item)))
                if is_constant(value) =>
            {
                let class = classes.find(column, item);
                classes.classes[class].constants.push(value.clone());
            }
            _ => others.push((qual, None)),
        }
    }
    let mut derived = Vec::new();
    for (number, class) in classes.classes.iter().enumerate() {
        class.derive(number, &mut derived);
    }
    derived.append(&mut others);
    derived
}

impl Classes {
    fn find(&mut self, column: &Expr, item: usize) -> usize {
        let register = column.as_register().expect("a member is a column");
        *self.class_of.entry(register).or_insert_with(|| {
            self.classes.push(Class { columns: vec![(column.clone(), item)], constants: vec![] });
            self.classes.len() - 1
        })
    }

    fn merge(&mut self, a: usize, b: usize) {
        if a == b {
            return;
        }
        let size = |class: usize| self.classes[class].columns.len();
        let (kept, absorbed) = if size(a) >= size(b) { (a, b) } else { (b, a) };
        let Class { columns, constants } = std::mem::take(&mut self.classes[absorbed]);
        let registers = columns.iter().filter_map(|(column, _)| column.as_register());
        self.class_of.extend(registers.map(|register| (register, kept)));
        self.classes[kept].columns.extend(columns);
        self.classes[kept].constants.extend(constants);
    }
}

impl Class {
    fn derive(&self, number: usize, quals: &mut Vec<(Expr, Option<usize>)>) {
        let equal = |a: &Expr, b: &Expr| Expr::compare(a.clone(), Comparison::Equal, b.clone());
        if let Some((value, other_values)) = self.constants.split_first() {
            quals.extend(self.columns.iter().map(|(column, _)| (equal(column, value), None)));
            quals.extend(other_values.iter().map(|other| (equal(value, other), None)));
            return;
        }
        // One column stands for each item.
        let mut leaders: Vec<&(Expr, usize)> = Vec::new();
        for member @ (column, item) in &self.columns {
            if let Some((leader, _)) = leaders.iter().find(|leader| leader.1 == *item) {
                quals.push((equal(leader, column), None));
                continue;
            }
            quals.extend(leaders.iter().map(|(leader, _)| (equal(leader, column), Some(number))));
            leaders.push(member);
        }
    }
}
