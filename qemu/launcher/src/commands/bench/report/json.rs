//! The report as JSON, with every run's figure.

use serde_json::{Map, Value, json};

use super::{Report, Row, Table};

impl Report {
    pub(crate) fn json(&self) -> String {
        let conditions = &self.conditions;
        let (qemu, accelerator) = conditions.qemu.clone().unzip();
        let report = json!({
            "emulated": true,
            "bareib": env!("CARGO_PKG_VERSION"),
            "cpu": conditions.cpu,
            "cores": conditions.cores,
            "qemu": qemu,
            "accelerator": accelerator,
            "linux": conditions.linux,
            "debug_build": conditions.is_debug_build,
            "runs": conditions.runs,
            "settings": conditions.settings,
            "tables": self.tables.iter().map(table).collect::<Value>(),
        });
        format!("{report:#}\n")
    }
}

fn table(table: &Table) -> Value {
    json!({
        "title": table.heading.title,
        "sides": table.heading.sides,
        "axis": table.heading.axis,
        "rows": table.rows.iter().map(row).collect::<Value>(),
        "notes": table.notes,
    })
}

fn row(row: &Row) -> Value {
    let sides = row.summaries().into_iter().zip(&row.runs).map(|(summary, runs)| {
        summary.map(|it| {
            json!({ "median": it.median, "least": it.least, "greatest": it.greatest, "runs": runs })
        })
    });
    let target = row.target.map(|target| {
        let (relation, bound) = target.relation_and_bound();
        json!({ "relation": relation, "bound": bound, "met": row.is_on_target() })
    });
    let details = row.details.iter().map(|(detail, value)| (detail.key.to_owned(), json!(value)));
    json!({
        "name": row.name,
        "title": row.title,
        "unit": row.unit,
        "sides": sides.collect::<Value>(),
        "ratio": row.ratio(),
        "interval": row.interval(),
        "target": target,
        "details": details.collect::<Map<_, _>>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_is_kept_and_what_was_not_measured_is_null() {
        let report: Value = serde_json::from_str(&super::super::example().json()).unwrap();
        assert_eq!((&report["emulated"], &report["accelerator"]), (&json!(true), &json!("TCG")));
        let rows = &report["tables"][0]["rows"];
        let ours = json!({
            "median": 850.0, "least": 800.0, "greatest": 900.0, "runs": [900.0, 800.0, 850.0]
        });
        assert_eq!((&rows[0]["sides"][0], &rows[0]["ratio"]), (&ours, &json!(4.25)));
        assert_eq!(rows[0]["target"], json!({ "relation": ">=", "bound": 4.0, "met": true }));
        assert_eq!(rows[0]["interval"], json!([4.0, 4.5]));
        assert_eq!(rows[0]["details"], json!({ "share": 12.5 }));
        assert_eq!(rows[1]["target"]["met"], false);
        let alone = &rows[2];
        assert_eq!(
            [&alone["sides"][1], &alone["ratio"], &alone["target"]["met"]],
            [&Value::Null; 3]
        );
    }
}
