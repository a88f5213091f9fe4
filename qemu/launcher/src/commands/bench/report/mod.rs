//! What a benchmark found, and its three forms: text, JSON and SVG.

mod interval;
mod json;
mod plot;
mod summary;
mod text;

pub(super) use summary::{Summary, Target};

pub(super) struct Report {
    pub(super) conditions: Conditions,
    pub(super) tables: Vec<Table>,
}

/// What the figures were taken on.
pub(super) struct Conditions {
    pub(super) cpu: String,
    pub(super) cores: usize,
    /// The version and the accelerator, unless nothing ran under QEMU.
    pub(super) qemu: Option<(String, String)>,
    /// The release of the guests' kernel, if one was booted.
    pub(super) linux: Option<String>,
    pub(super) is_debug_build: bool,
    pub(super) runs: u32,
    /// Whether a row went on beyond those while its interval was wide.
    pub(super) may_run_more: bool,
    /// What the image was given beyond each case's own settings.
    pub(super) settings: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Heading {
    pub(super) title: &'static str,
    /// What is measured, and what it is measured against.
    pub(super) sides: [&'static str; 2],
    /// What varies from row to row, if the table is a sweep.
    pub(super) axis: Option<&'static str>,
}

pub(super) struct Table {
    pub(super) heading: Heading,
    pub(super) rows: Vec<Row>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    /// The same in every release, for programs.
    pub(super) name: String,
    pub(super) title: String,
    pub(super) unit: &'static str,
    /// Each side's runs, in their order. A side that was left out has none.
    pub(super) runs: [Vec<f64>; 2],
    pub(super) target: Option<Target>,
    pub(super) details: Vec<(Detail, f64)>,
}

/// A further column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Detail {
    /// Its name in JSON.
    pub(super) key: &'static str,
    pub(super) heading: &'static str,
}

impl Report {
    /// The table under `heading`, which is added if it is new.
    pub(super) fn table(&mut self, heading: Heading) -> &mut Table {
        let index = self.tables.iter().position(|table| table.heading == heading);
        let index = index.unwrap_or_else(|| {
            self.tables.push(Table { heading, rows: Vec::new(), notes: Vec::new() });
            self.tables.len() - 1
        });
        &mut self.tables[index]
    }
}

impl Conditions {
    /// The lines that must stand with every figure.
    fn lines(&self) -> Vec<String> {
        let Self { cpu, cores, runs, settings, .. } = self;
        let mut parts = vec![format!("{cores} cores of {cpu}")];
        parts.extend(self.qemu.iter().map(|(version, way)| format!("QEMU {version} with {way}")));
        parts.extend(self.linux.iter().map(|release| format!("Linux {release}")));
        parts.extend(self.is_debug_build.then(|| "a debug build".to_owned()));
        let mut lines = vec![
            "Emulated ConnectX-3 and fabric, not real hardware".to_owned(),
            parts.join(", "),
            format!(
                "Median (least-greatest) of {runs}{} interleaved runs",
                if self.may_run_more { " or more" } else { "" }
            ),
        ];
        lines.extend((!settings.is_empty()).then(|| format!("The image's settings: {settings}")));
        lines
    }
}

impl Row {
    fn summaries(&self) -> [Option<Summary>; 2] {
        self.runs.each_ref().map(|runs| Summary::of(runs.iter().copied()))
    }

    fn ratio(&self) -> Option<f64> {
        let [ours, theirs] = self.summaries();
        Some(ours?.median / theirs?.median).filter(|ratio| ratio.is_finite())
    }

    /// Where the ratio lies, with 95% confidence.
    fn interval(&self) -> Option<[f64; 2]> {
        interval::of_ratio(&self.runs)
    }

    /// Whether the interval reaches further than this share from the ratio.
    pub(super) fn is_looser_than(&self, share: f64) -> bool {
        self.ratio()
            .zip(self.interval())
            .is_some_and(|(ratio, [low, high])| (ratio - low).max(high - ratio) > share * ratio)
    }

    /// `None` without a target, or without a ratio to hold to it.
    fn is_on_target(&self) -> Option<bool> {
        Some(self.target?.is_met_by(self.ratio()?))
    }
}

#[cfg(test)]
fn example() -> Report {
    let conditions = Conditions {
        cpu: "a <CPU>".into(),
        cores: 2,
        qemu: Some(("11.1".into(), "TCG".into())),
        linux: None,
        is_debug_build: false,
        runs: 3,
        may_run_more: false,
        settings: "name=\"a&b\"".into(),
    };
    let row = |title: &str, ours: &[f64], theirs: &[f64], target| Row {
        name: title.to_lowercase(),
        title: title.into(),
        unit: "Mbit/s",
        runs: [ours.into(), theirs.into()],
        target,
        details: Vec::new(),
    };
    let mut report = Report { conditions, tables: Vec::new() };
    let heading = Heading { title: "Rates", sides: ["image", "Linux"], axis: None };
    let mut first = row("Fast", &[900.0, 800.0, 850.0], &[200.0], Some(Target::AtLeast(4.0)));
    first.details.push((Detail { key: "share", heading: "model %" }, 12.5));
    report.table(heading).rows.push(first);
    let sweep = Heading { title: "Streams", axis: Some("streams"), ..heading };
    report.table(sweep).rows = vec![row("1", &[10.0], &[5.0], None), row("2", &[12.0], &[], None)];
    report.table(heading).rows.push(row("Slow", &[3.0], &[4.0], Some(Target::AtMost(0.5))));
    report.table(heading).rows.push(row("Alone", &[3.0], &[], Some(Target::Above(1.0))));
    report.table(heading).notes.push("A note.".into());
    report
}
