//! How figures are written, in the tables and in the chart.

/// Three significant digits or a whole number; a dash for what was not measured.
pub fn figure(value: Option<f64>) -> String {
    match value {
        Some(value) if value.abs() >= 100.0 => format!("{value:.0}"),
        Some(value) if value.abs() >= 10.0 => format!("{value:.1}"),
        // Rounding first keeps a tiny negative difference from printing as -0.00.
        _ => two_places(value.map(|value| (value * 100.0).round() / 100.0 + 0.0)),
    }
}

pub fn two_places(value: Option<f64>) -> String {
    value.map_or("–".into(), |value| format!("{value:.2}"))
}
