//! The text that a screen should show, beside the text that it does show.

const MAX_COLUMNS: usize = 256;
/// One bit of a `u128` each.
const MAX_ROWS: usize = 128;
const BACKSPACE: u8 = 0x08;
const CURSOR: u8 = b'_';

pub(super) struct Grid {
    /// A ring of rows, so that scrolling moves nothing. Zero is a blank.
    wanted: [[u8; MAX_COLUMNS]; MAX_ROWS],
    /// Zero is whatever the firmware left.
    shown: [[u8; MAX_COLUMNS]; MAX_ROWS],
    columns: usize,
    rows: usize,
    /// The row of `wanted` that is at the top of the screen.
    top: usize,
    row: usize,
    /// After a row has been filled this is `columns`, so that a line end then makes no empty line.
    column: usize,
    /// The rows of the screen that may differ.
    stale: u128,
}

impl Grid {
    pub(super) const fn new() -> Self {
        let blank = [[0; _]; _];
        Self {
            wanted: blank,
            shown: blank,
            columns: 0,
            rows: 0,
            top: 0,
            row: 0,
            column: 0,
            stale: 0,
        }
    }

    /// Sets the size, which is not zero, and has the screen cleared.
    pub(super) fn start(&mut self, columns: usize, rows: usize) {
        (self.columns, self.rows) = (columns.min(MAX_COLUMNS), rows.min(MAX_ROWS));
        self.doubt_all();
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.stale |= 1 << self.row;
            match byte {
                b'\r' => self.column = 0,
                b'\n' => self.start_row(),
                BACKSPACE if self.column > 0 => self.column -= 1,
                BACKSPACE if self.row > 0 => {
                    (self.row, self.column) = (self.row - 1, self.columns - 1);
                }
                b'\t' => self.put(b' '),
                b' '..=b'~' => self.put(byte),
                // The first byte of a character that the font lacks.
                0xc0.. => self.put(b'?'),
                _ => {}
            }
            self.stale |= 1 << self.row;
        }
    }

    fn put(&mut self, byte: u8) {
        if self.column == self.columns {
            self.start_row();
        }
        self.wanted[(self.top + self.row) % MAX_ROWS][self.column] = byte;
        self.column += 1;
    }

    fn start_row(&mut self) {
        if self.row + 1 < self.rows {
            self.row += 1;
        } else {
            self.top = (self.top + 1) % MAX_ROWS;
            self.doubt_all();
        }
        self.wanted[(self.top + self.row) % MAX_ROWS].fill(0);
        self.column = 0;
    }

    fn doubt_all(&mut self) {
        self.stale = u128::MAX >> (MAX_ROWS - self.rows);
    }

    /// Gives `paint` a row, a column and a character for at most `budget` cells of one row, the
    /// lowest and so the newest. Returns whether more may be left.
    pub(super) fn draw(
        &mut self,
        mut budget: usize,
        mut paint: impl FnMut(usize, usize, u8),
    ) -> bool {
        let Some(row) = self.stale.checked_ilog2().map(|row| row as usize) else { return false };
        let wanted = &self.wanted[(self.top + row) % MAX_ROWS];
        let cells = wanted.iter().zip(&mut self.shown[row]).take(self.columns);
        for (column, (&wanted, shown)) in cells.enumerate() {
            let wanted = match wanted.max(b' ') {
                b' ' if (row, column) == (self.row, self.column) => CURSOR,
                other => other,
            };
            if wanted != *shown {
                let Some(left) = budget.checked_sub(1) else { return true };
                paint(row, column, wanted);
                (*shown, budget) = (wanted, left);
            }
        }
        self.stale &= !(1 << row);
        self.stale != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Display {
        grid: Box<Grid>,
        cells: [[u8; 4]; 3],
    }

    impl Display {
        fn new() -> Self {
            let mut grid = Box::new(Grid::new());
            grid.start(4, 3);
            Self { grid, cells: [[b'#'; _]; _] }
        }

        /// Returns how many cells were painted, and whether more are left.
        fn draw(&mut self) -> (usize, bool) {
            let mut painted = 0;
            let has_more = self.grid.draw(2, |row, column, byte| {
                self.cells[row][column] = byte;
                painted += 1;
            });
            assert!(painted <= 2);
            (painted, has_more)
        }

        fn after(&mut self, text: &[u8]) -> String {
            self.grid.write(text);
            while self.draw().1 {}
            String::from_utf8(self.cells.join(&b'|')).unwrap()
        }
    }

    #[test]
    fn text_wraps_scrolls_and_is_erased_as_on_a_terminal() {
        let display = &mut Display::new();
        assert_eq!(display.after(b""), "_   |    |    ");
        assert_eq!(display.after("a\u{e9}\x07cd\r\n".as_bytes()), "a?cd|_   |    ");
        assert_eq!(display.after(b"123456789"), "1234|5678|9_  ");
        assert_eq!(display.after(b"\x08 \x08\x08 \x08"), "1234|567_|    ");
    }

    #[test]
    fn only_what_has_changed_is_painted() {
        let display = &mut Display::new();
        display.after(b"ab");
        display.grid.write(b"\rab");
        assert_eq!(display.draw(), (0, false));
    }

    #[test]
    fn drawing_in_between_never_changes_the_outcome() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let byte = |_| *random.choice(b"abc \r\n\x08\xff").unwrap();
            let text: Vec<_> = (0..600).map(byte).collect();
            let mut display = Display::new();
            for piece in text.chunks(random.usize(1..9)) {
                display.grid.write(piece);
                (0..random.u8(..9)).for_each(|_| _ = display.draw());
            }
            assert_eq!(display.after(b""), Display::new().after(&text));
        }
    }
}
