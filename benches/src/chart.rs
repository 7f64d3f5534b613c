//! Draws the median rates as an SVG bar chart. Each section has a scale of its own.

use crewbus_bench::report::{Bar, Section, format_number};

const LINE_HEIGHT_PX: usize = 22;
const LABEL_WIDTH_PX: f64 = 300.0;
const MAX_BAR_WIDTH_PX: f64 = 380.0;
const CREWBUS_COLOUR: &str = "#1f6feb";
const PEER_COLOUR: &str = "#a8b1ba";

pub fn draw(sections: &[Section]) -> String {
    let mut elements = String::new();
    let mut y = 4;
    for Section { title, bars, .. } in sections {
        if bars.is_empty() {
            continue;
        }
        y += LINE_HEIGHT_PX;
        elements += &format!("<text x='12' y='{y}' font-weight='bold'>{title}: operations a second</text>\n");

        let highest_rate = bars.iter().map(|bar| bar.rate).fold(0.0, f64::max);
        for bar in bars {
            y += LINE_HEIGHT_PX;
            elements += &draw_bar(bar, highest_rate, y);
        }
        y += LINE_HEIGHT_PX / 2;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{y}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n{elements}</svg>\n"
    )
}

/// Draws one line of the chart: the contender's name, its bar and its rate. `y` is the baseline of the text.
fn draw_bar(bar: &Bar, highest_rate: f64, y: usize) -> String {
    let width = MAX_BAR_WIDTH_PX * bar.rate / highest_rate;
    let colour = if bar.name.starts_with("crewbus") { CREWBUS_COLOUR } else { PEER_COLOUR };

    let label = format!("<text x='{}' y='{y}' text-anchor='end'>{}</text>", LABEL_WIDTH_PX - 8.0, bar.name);
    let rectangle =
        format!("<rect x='{LABEL_WIDTH_PX}' y='{}' width='{width:.0}' height='16' fill='{colour}'/>", y - 13);
    let rate = format!("<text x='{:.0}' y='{y}'>{}</text>", LABEL_WIDTH_PX + width + 6.0, format_number(bar.rate));
    format!("{label}{rectangle}{rate}\n")
}
