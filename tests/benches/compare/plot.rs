//! A bar chart of ratios, as SVG.

const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 130;
const BAR_HEIGHT: usize = 17;

/// One panel for each workload, two abreast, each to its own scale. The first two bars are ours.
pub fn bars(contenders: &[&str], workloads: &[(String, Vec<f64>)]) -> String {
    let panel_height = (contenders.len() + 2) * BAR_HEIGHT;
    let (width, height) = (2 * PANEL_WIDTH, 30 + workloads.len().div_ceil(2) * panel_height);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='18' font-size='14'>Time over bare jemalloc (shorter is better)</text>\n"
    );
    for (panel, (title, ratios)) in workloads.iter().enumerate() {
        let (left, top) = (panel % 2 * PANEL_WIDTH + LABEL_WIDTH, 45 + panel / 2 * panel_height);
        let scale = 250.0 / ratios.iter().copied().fold(1.0, f64::max);
        svg += &format!("<text x='{left}' y='{top}' font-weight='bold'>{title}</text>\n");
        for (index, (name, ratio)) in contenders.iter().zip(ratios).enumerate() {
            let (y, length) = (top + 5 + index * BAR_HEIGHT, (ratio * scale) as usize);
            let colour = if index < 2 { "#1f6fb5" } else { "#b0b0b0" };
            let (before, after, line) = (left - 6, left + length + 5, y + 11);
            svg += &format!(
                "<text x='{before}' y='{line}' text-anchor='end'>{name}</text>\
                 <rect x='{left}' y='{y}' width='{length}' height='14' fill='{colour}'/>\
                 <text x='{after}' y='{line}'>{ratio:.2}</text>\n"
            );
        }
    }
    svg + "</svg>\n"
}
