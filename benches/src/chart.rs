//! The median rates as bars. Each section has a scale of its own.

use crate::report::{Section, number};

const LINE: usize = 22;
const LABELS: f64 = 300.0;
const LONGEST: f64 = 380.0;

pub fn draw(sections: &[Section]) -> String {
    let (mut marks, mut y) = (String::new(), 4);
    for Section { title, bars, .. } in sections.iter().filter(|section| !section.bars.is_empty()) {
        y += LINE;
        marks += &format!("<text x='12' y='{y}' font-weight='bold'>{title}: operations a second</text>\n");
        let highest = bars.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
        for (name, rate) in bars {
            y += LINE;
            let (width, colour) =
                (LONGEST * rate / highest, if name.starts_with("crewbus") { "1f6feb" } else { "a8b1ba" });
            marks += &format!(
                "<text x='{}' y='{y}' text-anchor='end'>{name}</text><rect x='{LABELS}' y='{}' width='{width:.0}' \
                 height='16' fill='#{colour}'/><text x='{:.0}' y='{y}'>{}</text>\n",
                LABELS - 8.0,
                y - 13,
                LABELS + width + 6.0,
                number(*rate)
            );
        }
        y += LINE / 2;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{y}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n{marks}</svg>\n"
    )
}
