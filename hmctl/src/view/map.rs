//! The mesh, drawn in the terminal. Every mark reads without its colour.

use anstyle::Style;
use hm_proto::mesh::{Edge, Link, Position};
use hm_proto::node::State;

use super::style::{BAD, FAINT, GOOD, WARN};
use crate::survey::Survey;

/// The largest mesh whose names still fit 80 columns.
pub const MAX_SIZE: u16 = 5;
const WIDTH: usize = 80;
const LEGEND: &str =
    "[leader] (candidate) ~ineligible ✗unreachable bridged=  links: ✗ broken · unused";

struct Canvas {
    size: i32,
    /// Columns between a node and its neighbour. Nodes on one line are twice this apart.
    pitch: i32,
    cells: Vec<Vec<(char, Style)>>,
}

pub fn draw(survey: &Survey) -> String {
    let mesh = &survey.topology.settings.mesh;
    let size = i32::from(mesh.size());
    let blank = vec![vec![(' ', Style::new()); WIDTH]; 8 * size as usize - 1];
    let mut canvas = Canvas { size, pitch: (72 / (4 * size - 2)).min(6), cells: blank };
    for edge in mesh.edges() {
        let (x1, y1) = canvas.place(edge.black);
        let (x2, y2) = canvas.place(edge.white());
        let (mark, style) = link_mark(survey, edge);
        canvas.write((x1 + x2) / 2, (y1 + y2) / 2, mark, style);
    }
    for (index, node) in survey.topology.nodes.iter().enumerate() {
        let (x, y) = canvas.place(node.position);
        let (before, after, style) = node_marks(survey, index);
        let is_bridged = survey.status(index).is_some_and(|status| !status.bridges.is_empty());
        let after = if is_bridged && after == ' ' { '=' } else { after };
        let name = shorten(&node.name, 2 * canvas.pitch as usize - 3);
        canvas.write(
            x - name.chars().count() as i32 / 2 - 1,
            y,
            &format!("{before}{name}{after}"),
            style,
        );
    }
    let lines: String = canvas.cells.iter().map(|line| render(line)).collect();
    format!("{}\n\n{FAINT}{LEGEND}{FAINT:#}\n", lines.trim_matches('\n'))
}

fn node_marks(survey: &Survey, index: usize) -> (char, char, Style) {
    match survey.status(index).map(|status| (status.state, status.bar)) {
        None => ('✗', ' ', BAD),
        Some((State::Leader, _)) => ('[', ']', GOOD.invert()),
        Some((_, Some(_))) => ('~', ' ', WARN),
        Some((State::Candidate, None)) => ('(', ')', WARN),
        Some((State::Normal, None)) => (' ', ' ', Style::new()),
    }
}

fn link_mark(survey: &Survey, edge: Edge) -> (&'static str, Style) {
    match edge.link {
        _ if [edge.black, edge.white()].iter().any(|&end| survey.at(end).is_none()) => ("·", FAINT),
        _ if !survey.is_up(edge) => ("✗", BAD),
        Link::X => ("╱", FAINT),
        Link::Y => ("╲", FAINT),
        Link::Z => ("│", FAINT),
    }
}

/// The end of a long name is what tells it from the others. Only ASCII is sure to be one column wide.
fn shorten(name: &str, room: usize) -> String {
    let plain: String = name.chars().map(|c| if c.is_ascii() { c } else { '?' }).collect();
    if plain.len() <= room { plain } else { format!("…{}", &plain[plain.len() + 1 - room..]) }
}

fn render(line: &[(char, Style)]) -> String {
    let used = line.iter().rposition(|&(mark, _)| mark != ' ').map_or(0, |last| last + 1);
    let runs = line[..used].chunk_by(|a, b| a.1 == b.1).map(|run| {
        let text: String = run.iter().map(|&(mark, _)| mark).collect();
        let (_, style) = run[0];
        format!("{style}{text}{style:#}")
    });
    runs.chain(["\n".into()]).collect()
}

impl Canvas {
    /// Each row takes four lines: its white nodes, their links, its black nodes, and the links down.
    fn place(&self, position: Position) -> (i32, i32) {
        let row = i32::from(position.2) + self.size - 1;
        let x = (position.column() + 2 * self.size - 1) * self.pitch + self.pitch - 1;
        let line = if position.is_black() { 2 } else { 0 };
        (x, 4 * row + line)
    }

    fn write(&mut self, x: i32, y: i32, text: &str, style: Style) {
        let cells = self.cells[y as usize].iter_mut().skip(x as usize);
        cells.zip(text.chars()).for_each(|(cell, mark)| *cell = (mark, style));
    }
}
