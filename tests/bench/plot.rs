//! Log-log line charts, side by side, as SVG.

const WIDTH: f64 = 390.0;
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];

pub struct Panel {
    pub title: &'static str,
    /// Each a name and its points, by number of nodes.
    pub series: [(&'static str, Vec<(f64, f64)>); 2],
}

pub fn draw(panels: &[Panel]) -> String {
    let drawn: String =
        (0..).zip(panels).map(|(nth, panel)| panel.draw(f64::from(nth) * WIDTH)).collect();
    let width = WIDTH * panels.len() as f64;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} 310' font-family='sans-serif' font-size='12'>\n\
         <rect width='{width}' height='310' rx='8' fill='#fff'/>\n{drawn}</svg>\n"
    )
}

impl Panel {
    fn draw(&self, left: f64) -> String {
        let x = |nodes: f64| left + 70.0 + 110.0 * (nodes / 6.0).log10();
        let y = |value: f64| 220.0 - 45.0 * value.log10();
        let text = |x: f64, y: f64, more: &str, text: &str| {
            format!("<text x='{x:.0}' y='{y:.0}' {more}>{text}</text>\n")
        };
        let mut svg = text(left + 20.0, 22.0, "font-weight='bold'", self.title);
        svg += &text(left + 210.0, 302.0, "text-anchor='middle'", "nodes");
        for value in [0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0] {
            svg += &format!("<path d='M{} {:.0}h305' stroke='#ddd'/>", left + 60.0, y(value));
            svg += &text(left + 54.0, y(value) + 4.0, "text-anchor='end'", &value.to_string());
        }
        for &(nodes, _) in &self.series[0].1 {
            svg += &text(x(nodes), 284.0, "text-anchor='middle'", &nodes.to_string());
        }
        for ((name, points), colour) in self.series.iter().zip(COLOURS) {
            let line: String =
                points.iter().map(|&(n, value)| format!("{:.0},{:.0} ", x(n), y(value))).collect();
            svg += &format!(
                "<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2.5'/>\n"
            );
            let (nodes, value) = points[points.len() / 2];
            svg += &text(x(nodes), y(value) + 20.0, &format!("fill='{colour}'"), name);
        }
        svg
    }
}
