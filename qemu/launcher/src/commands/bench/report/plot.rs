//! The report as an SVG picture: bars for each table, and curves for each sweep.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::summary::decimal_places;
use super::{Report, Row, Table};
use crate::error::{Cannot, Result};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Sizes are in pixels.
const WIDTH: i32 = 960;
const MARGIN: i32 = 16;
const LINE_HEIGHT: i32 = 18;
const ROW_HEIGHT: i32 = 36;
const TITLE_HEIGHT: i32 = 44;
const BAR_HEIGHT: i32 = 12;
const BARS_LEFT: i32 = 260;
const LONGEST_BAR: f64 = 360.0;
const SWEEP_HEIGHT: i32 = 270;
const SWEEPS_ACROSS: usize = 2;

/// One for each side. They differ in lightness too, for readers who do not see the hues.
const COLOURS: [RGBColor; 2] = [RGBColor(45, 120, 190), RGBColor(240, 165, 50)];
const INK: RGBColor = RGBColor(30, 30, 30);
const FAINT_INK: RGBColor = RGBColor(100, 100, 100);
const ALARM: RGBColor = RGBColor(190, 30, 30);
const GRID: RGBColor = RGBColor(225, 225, 225);

impl Report {
    pub(crate) fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(&mut svg).cannot("draw the plot")?;
        Ok(svg)
    }

    fn draw(&self, svg: &mut String) -> Drawn {
        let (sweeps, lists): (Vec<_>, Vec<_>) =
            self.tables.iter().partition(|table| table.heading.axis.is_some());
        let lines = self.conditions.lines();
        let head_height = MARGIN + LINE_HEIGHT * lines.len() as i32;
        let list_height = |table: &&Table| TITLE_HEIGHT + ROW_HEIGHT * table.rows.len() as i32;
        let sweeps_down = sweeps.len().div_ceil(SWEEPS_ACROSS);
        let height = head_height
            + lists.iter().map(list_height).sum::<i32>()
            + SWEEP_HEIGHT * sweeps_down as i32
            + MARGIN;

        let page = SVGBackend::with_string(svg, (WIDTH as u32, height as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for (index, line) in (0..).zip(&lines) {
            let style = if index == 0 { bold(&INK) } else { plain(&FAINT_INK) };
            page.draw_text(line, &style, (MARGIN, MARGIN + LINE_HEIGHT * index))?;
        }
        let (_, mut rest) = page.split_vertically(head_height);
        for table in &lists {
            let (area, below) = rest.split_vertically(list_height(table));
            draw_title(&area, table)?;
            for (index, row) in (0..).zip(&table.rows) {
                draw_bars(&area, row, TITLE_HEIGHT + ROW_HEIGHT * index)?;
            }
            rest = below;
        }
        if sweeps_down > 0 {
            for (area, table) in rest.split_evenly((sweeps_down, SWEEPS_ACROSS)).iter().zip(sweeps)
            {
                draw_title(area, table)?;
                draw_curves(&area.margin(TITLE_HEIGHT, 0, MARGIN, MARGIN), table)?;
            }
        }
        page.present()
    }
}

/// Text is placed by the middle of its left edge.
fn plain(colour: &RGBColor) -> TextStyle<'static> {
    let style = TextStyle { color: colour.to_backend_color(), ..("sans-serif", 16).into() };
    style.pos(Pos::new(HPos::Left, VPos::Center))
}

fn bold(colour: &RGBColor) -> TextStyle<'static> {
    TextStyle { font: ("sans-serif", 17, FontStyle::Bold).into(), ..plain(colour) }
}

/// The title, and at the right the colour of each side that was measured.
fn draw_title(area: &Area<'_>, table: &Table) -> Drawn {
    const KEY_WIDTH: i32 = 80;
    let middle = TITLE_HEIGHT - LINE_HEIGHT;
    let right = area.dim_in_pixel().0 as i32 - MARGIN;
    let rule = middle + LINE_HEIGHT * 2 / 3;
    area.draw(&PathElement::new([(MARGIN, rule), (right, rule)], GRID))?;
    area.draw_text(table.heading.title, &bold(&INK), (MARGIN, middle))?;
    for side in (0..2).filter(|side| table.rows.iter().any(|row| !row.runs[*side].is_empty())) {
        let left = right - KEY_WIDTH * (2 - side as i32);
        let corners = [(left, middle - 5), (left + 10, middle + 5)];
        area.draw(&Rectangle::new(corners, COLOURS[side].filled()))?;
        area.draw_text(table.heading.sides[side], &plain(&INK), (left + 15, middle))?;
    }
    Ok(())
}

/// A bar for each median and a line for its spread. Units differ, so each row has its own scale.
fn draw_bars(area: &Area<'_>, row: &Row, top: i32) -> Drawn {
    let middle = top + BAR_HEIGHT + 1;
    area.draw_text(&row.title, &plain(&INK), (MARGIN, middle))?;
    let x = |value: f64| BARS_LEFT + (LONGEST_BAR * value / greatest([row])) as i32;
    for (side, summary) in row.summaries().into_iter().enumerate() {
        let Some(summary) = summary else { continue };
        let top = top + (BAR_HEIGHT + 2) * side as i32;
        let corners = [(BARS_LEFT, top), (x(summary.median), top + BAR_HEIGHT)];
        area.draw(&Rectangle::new(corners, COLOURS[side].filled()))?;
        let y = top + BAR_HEIGHT / 2;
        area.draw(&PathElement::new([(x(summary.least), y), (x(summary.greatest), y)], INK))?;
        let label = format!("{:.*} {}", decimal_places(summary.median), summary.median, row.unit);
        area.draw_text(&label, &plain(&FAINT_INK), (x(summary.greatest) + 6, y))?;
    }
    let Some(ratio) = row.ratio() else { return Ok(()) };
    let is_missed = row.is_on_target() == Some(false);
    let colour = if is_missed { ALARM } else { INK };
    area.draw_text(&format!("{ratio:.2}×"), &bold(&colour), (WIDTH - 170, middle))?;
    row.target.map_or(Ok(()), |target| {
        let text = format!("{} {target}", if is_missed { "misses" } else { "meets" });
        area.draw_text(&text, &plain(&colour), (WIDTH - 115, middle))
    })
}

/// The rows stand at equal distances, whatever their values.
fn draw_curves(area: &Area<'_>, table: &Table) -> Drawn {
    let rows = &table.rows;
    let mut chart = ChartBuilder::on(area)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .margin_top(6)
        .build_cartesian_2d(-0.5..rows.len() as f64 - 0.5, 0.0..greatest(rows) * 1.05)?;
    let row_at = |x: &f64| rows.iter().zip(0..).find(|(_, at)| (f64::from(*at) - x).abs() < 0.01);
    chart
        .configure_mesh()
        .disable_x_mesh()
        .set_tick_mark_size(LabelAreaPosition::Bottom, 4)
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(FAINT_INK)
        .label_style(("sans-serif", 15, &INK))
        .x_labels(rows.len() + 1)
        .y_labels(6)
        .x_label_formatter(&|x| row_at(x).map(|(row, _)| row.title.clone()).unwrap_or_default())
        .y_label_formatter(&|y| format!("{}", (y * 1000.0).round() / 1000.0))
        .x_desc(table.heading.axis.unwrap_or_default())
        .y_desc(rows.first().map_or("", |row| row.unit))
        .draw()?;
    for (side, colour) in COLOURS.into_iter().enumerate() {
        let points =
            (0..).zip(rows).filter_map(|(x, row)| Some((f64::from(x), row.summaries()[side]?)));
        let medians: Vec<_> = points.clone().map(|(x, summary)| (x, summary.median)).collect();
        chart.draw_series([PathElement::new(medians, colour.stroke_width(2))])?;
        chart.draw_series(points.clone().map(|(x, it)| {
            PathElement::new([(x, it.least), (x, it.greatest)], colour.stroke_width(1))
        }))?;
        chart.draw_series(points.map(|(x, it)| Circle::new((x, it.median), 4, colour.filled())))?;
    }
    Ok(())
}

/// The end of a scale that holds every run. It is never zero.
fn greatest<'a>(rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    let runs = rows.into_iter().flat_map(|row| row.runs.iter().flatten());
    runs.copied().reduce(f64::max).filter(|it| *it > 0.0).unwrap_or(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plot_is_well_formed_and_its_bars_are_to_scale() {
        let svg = super::super::example().svg().unwrap();
        let document = roxmltree::Document::parse(&svg).unwrap();
        let named = |name| document.descendants().filter(move |node| node.has_tag_name(name));
        let texts: Vec<_> = named("text").filter_map(|node| Some(node.text()?.trim())).collect();
        for text in ["4.25×", "meets >= 4", "misses <= 0.5", "850 Mbit/s", "streams", "2"] {
            assert!(texts.contains(&text), "{text} is not among {texts:?}");
        }
        assert!(texts[0].starts_with("Emulated") && texts[1].contains("a <CPU>"));

        let number = |node: roxmltree::Node, name| node.attribute(name)?.parse::<i32>().ok();
        let bars = named("rect").filter(|node| number(*node, "x") == Some(BARS_LEFT));
        let widths: Vec<_> = bars.filter_map(|node| number(node, "width")).collect();
        assert_eq!(widths, [340, 80, 270, 360, 360]);
        assert_eq!(named("circle").count(), 3);
    }
}
