//! The pool's frames as a grid of cells, the first frame at the top left.

use ratatui::prelude::*;

/// The name, symbol and colour of each kind of frame. The symbols differ, for want of colour.
pub const KINDS: [(&str, &str, Color); 4] = [
    ("hot", "█", Color::Red),
    ("cold", "░", Color::Blue),
    ("dirty", "▒", Color::Yellow),
    ("free", "·", Color::DarkGray),
];

/// For each region of the pool, how many of its frames are of each kind.
#[derive(Default)]
pub struct Map(pub Vec<[u64; KINDS.len()]>);

impl Map {
    pub fn legend(&self) -> Line<'static> {
        let frames = self.0.iter().flatten().sum::<u64>().max(1);
        let entries = KINDS.iter().enumerate().flat_map(|(kind, &(name, symbol, colour))| {
            let count: u64 = self.0.iter().map(|region| region[kind]).sum();
            let percent = 100.0 * count as f64 / frames as f64;
            [symbol.fg(colour), format!(" {name} {percent:.0}%  ").into()]
        });
        entries.collect()
    }

    /// A kind for each cell. What a cell cannot show is owed to the next, so a kind that is in the
    /// minority everywhere still gets its share of the cells.
    fn cells(&self, count: usize) -> impl Iterator<Item = usize> {
        let mut owed = [0.0; KINDS.len()];
        (0..count).map_while(move |cell| {
            let [first, end] = [cell, cell + 1].map(|edge| edge * self.0.len() / count);
            let regions = self.0.get(first..end.max(first + 1))?;
            let frames = regions.iter().flatten().sum::<u64>().max(1);
            for (kind, owed) in owed.iter_mut().enumerate() {
                *owed +=
                    regions.iter().map(|region| region[kind]).sum::<u64>() as f64 / frames as f64;
            }
            let kind = (0..KINDS.len()).max_by(|&a, &b| owed[a].total_cmp(&owed[b]))?;
            owed[kind] -= 1.0;
            Some(kind)
        })
    }
}

impl Widget for &Map {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        for (kind, position) in self.cells(area.area() as usize).zip(area.positions()) {
            let (_, symbol, colour) = KINDS[kind];
            buffer[position].set_symbol(symbol).set_fg(colour);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(regions: &[[u64; 4]], cells: usize) -> String {
        Map(regions.to_vec()).cells(cells).map(|kind| KINDS[kind].1).collect()
    }

    #[test]
    fn cells_keep_the_order_and_the_shares_of_the_frames() {
        assert_eq!(drawn(&[[1, 0, 0, 0], [0, 0, 0, 1]], 6), "███···");
        assert_eq!(drawn(&[[0, 9, 1, 0]; 100], 20).matches('▒').count(), 2);
        assert_eq!(drawn(&[], 6), "");
    }
}
