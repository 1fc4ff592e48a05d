//! Bar charts in SVG, one small panel for each workload.

use super::number::figure;

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 310;
const LABEL_WIDTH: usize = 145;
const LONGEST_BAR: f64 = 115.0;
const LINE: usize = 18;
/// A bar is cut off at this many times the panel's first, so that the short ones stay readable.
const CUT_OFF: f64 = 8.0;

pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: String,
    pub nanoseconds: f64,
    pub ours: bool,
}

pub fn svg(panels: &[Panel]) -> String {
    let most_bars = panels
        .iter()
        .map(|panel| panel.bars.len())
        .max()
        .unwrap_or(0);
    let panel_height = (most_bars + 2) * LINE;
    let width = COLUMNS * PANEL_WIDTH;
    let height = panels.len().div_ceil(COLUMNS) * panel_height + 2 * LINE;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="sans-serif" font-size="11" fill="#1f2328">
<title>Time per iteration of each workload, for cranelift-sjlj and its peers</title>
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="10" y="{}" fill="#59636e">Nanoseconds per iteration; shorter is better. Blue is cranelift-sjlj. Each panel has its own scale, and a pointed bar runs off it.</text>
"##,
        height - LINE / 2,
    );
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = (
            index % COLUMNS * PANEL_WIDTH,
            index / COLUMNS * panel_height + LINE,
        );
        svg += &format!(
            "<g transform=\"translate({x} {y})\">\n{}</g>\n",
            draw(panel)
        );
    }
    svg + "</svg>\n"
}

fn draw(Panel { title, bars }: &Panel) -> String {
    let longest = bars.iter().map(|bar| bar.nanoseconds).fold(0.0, f64::max);
    let scale = bars
        .first()
        .map_or(longest, |first| longest.min(first.nanoseconds * CUT_OFF));
    let mut svg =
        format!("<text x=\"10\" y=\"6\" font-size=\"13\" font-weight=\"bold\">{title}</text>\n");
    for (
        index,
        &Bar {
            ref label,
            nanoseconds,
            ours,
        },
    ) in bars.iter().enumerate()
    {
        let (top, length) = (
            (index + 1) * LINE,
            LONGEST_BAR * (nanoseconds / scale).min(1.0),
        );
        let end = if nanoseconds > scale {
            "l6 6l-6 6"
        } else {
            "v12"
        };
        let colour = if ours { "#0969da" } else { "#afb8c1" };
        let (baseline, value) = (top + 10, figure(Some(nanoseconds)));
        svg += &format!(
            "<text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\">{label}</text>\
             <path d=\"M{LABEL_WIDTH} {top}h{length:.1}{end}H{LABEL_WIDTH}z\" fill=\"{colour}\"/>\
             <text x=\"{:.1}\" y=\"{baseline}\">{value}</text>\n",
            LABEL_WIDTH - 5,
            LABEL_WIDTH as f64 + length + 8.0,
        );
    }
    svg
}
