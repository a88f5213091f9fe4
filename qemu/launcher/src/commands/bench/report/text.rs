//! The report as tables of text.

use std::fmt;

use super::summary::decimal_places;
use super::{Detail, Report, Row, Table};

/// The title and the unit. Figures stand to the right.
const LEFT_COLUMNS: usize = 2;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.conditions.lines().iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut details = Vec::new();
        for (detail, _) in self.rows.iter().flat_map(|row| &row.details) {
            if !details.contains(detail) {
                details.push(*detail);
            }
        }
        let [ours, theirs] = self.heading.sides;
        let header =
            [self.heading.title, "", ours, theirs, "ratio", "95% within", "target", ""].into_iter();
        let header = header.chain(details.iter().map(|it| it.heading)).map(str::to_owned).collect();
        let rows = self.rows.iter().map(|row| row.cells(&details));
        let lines: Vec<Vec<_>> = [header].into_iter().chain(rows).collect();

        // A column that no row fills is left out.
        let width = |column: usize| {
            let widths = lines.iter().map(|cells| cells[column].chars().count());
            widths.clone().skip(1).any(|width| width > 0).then(|| widths.max()).flatten()
        };
        for cells in &lines {
            let padded = cells.iter().enumerate().filter_map(|(column, cell)| {
                width(column).map(|width| match column < LEFT_COLUMNS {
                    true => format!("{cell:<width$}"),
                    false => format!("{cell:>width$}"),
                })
            });
            writeln!(f, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}

/// One line, for progress.
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides: Vec<_> = self.summaries().iter().flatten().map(ToString::to_string).collect();
        write!(f, "{} {}", sides.join(" against "), self.unit)?;
        self.ratio().map_or(Ok(()), |ratio| write!(f, ", ratio {ratio:.2}"))
    }
}

impl Row {
    fn cells(&self, details: &[Detail]) -> Vec<String> {
        let [ours, theirs] = self.summaries().map(|it| it.map(|it| it.to_string()));
        let verdict = self.is_on_target();
        let figures = [
            ours,
            theirs,
            self.ratio().map(|ratio| format!("{ratio:.2}")),
            self.interval().map(|[low, high]| format!("{low:.2}-{high:.2}")),
            verdict.and(self.target).map(|target| target.to_string()),
            verdict.map(|is_met| if is_met { "met" } else { "MISSED" }.to_owned()),
        ];
        let details = details.iter().map(|wanted| {
            let (_, value) = self.details.iter().find(|(detail, _)| detail == wanted)?;
            Some(format!("{value:.*}", decimal_places(*value).min(1)))
        });
        let figures = figures.into_iter().chain(details).map(Option::unwrap_or_default);
        [self.title.clone(), self.unit.to_owned()].into_iter().chain(figures).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_and_empty_ones_are_left_out() {
        let expected = "\
Emulated ConnectX-3 and fabric, not real hardware
2 cores of a <CPU>, QEMU 11.1 with TCG
Median (least-greatest) of 3 interleaved runs
The image's settings: name=\"a&b\"

Rates                     image             Linux  ratio  95% within  target          model %
Fast   Mbit/s     850 (800-900)     200 (200-200)   4.25   4.00-4.50    >= 4     met     12.5
Slow   Mbit/s  3.00 (3.00-3.00)  4.00 (4.00-4.00)   0.75              <= 0.5  MISSED
Alone  Mbit/s  3.00 (3.00-3.00)
A note.

Streams                     image             Linux  ratio
1        Mbit/s  10.0 (10.0-10.0)  5.00 (5.00-5.00)   2.00
2        Mbit/s  12.0 (12.0-12.0)
";
        assert_eq!(super::super::example().to_string(), expected);
    }
}
