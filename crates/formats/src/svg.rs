//! Flame graphs that can be zoomed and searched in a browser.
//!
//! The page and its script are inferno's. The frames are drawn here, from a tree: inferno wants every stack spelled
//! out in memory, which takes the square of the depth.

use std::{
    hash::BuildHasher,
    io::{self, Write},
};

use inferno::flamegraph::{self, Options, defaults};
use profiler_profile::{Meta, Unit, symbols::NamedProfile, text::printable};
use quick_xml::escape::escape;
use rustc_hash::FxBuildHasher;

use crate::name_tree::{NameTree, below};

/// In pixels. The picture takes the window's width, and its script then fits the names anew.
const NOMINAL_WIDTH: f64 = 1200.0;
const ROW_HEIGHT: usize = defaults::FRAME_HEIGHT;
/// What inferno leaves below the frames.
const BOTTOM_MARGIN: usize = 2 * defaults::FONT_SIZE + 10;

struct Graph<'a> {
    meta: &'a Meta,
    tree: NameTree,
    /// By node, with its callees.
    widths: Vec<u64>,
    /// In a difference: by node, how its own width has changed.
    changes: Option<Vec<f64>>,
}

struct Frame {
    node: usize,
    depth: usize,
    start: u64,
}

pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    let mut tree = NameTree::default();
    let samples = tree.add(named)?;
    let widths = with_callees(&tree, &tree.sums(&samples));
    Graph { meta: &named.profile.meta, tree, widths, changes: None }.write("Flame graph", out)
}

/// The selection's stacks, coloured by their change from the base, which is multiplied by `scale`.
pub fn write_difference_to(
    named: &NamedProfile,
    base: &NamedProfile,
    scale: f64,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The two may have been sampled at different frequencies.
    let weight = |NamedProfile { profile, .. }: &NamedProfile| match profile.meta.unit {
        Unit::Nanoseconds if !profile.meta.counts_samples => 1e-6,
        Unit::Nanoseconds => {
            profile.meta.present(profile.part.total()) / profile.part.sample_count().max(1) as f64
        }
        _ => profile.meta.present(1),
    };
    let (scale, mut tree) = (scale * weight(base) / weight(named), NameTree::default());
    let [before, after] = [tree.add(base)?, tree.add(named)?].map(|samples| tree.sums(&samples));
    let change = |(before, after): (&i64, &i64)| {
        *after.max(&0) as f64 - (*before.max(&0) as f64 * scale).round()
    };
    let (widths, changes) =
        (with_callees(&tree, &after), Some(before.iter().zip(&after).map(change).collect()));
    Graph { meta: &named.profile.meta, tree, widths, changes }
        .write("Flame graph: red grew, blue shrank", out)
}

/// What is negative cannot be drawn.
fn with_callees(tree: &NameTree, own: &[i64]) -> Vec<u64> {
    let mut widths = Vec::from_iter(own.iter().map(|it| it.max(&0).unsigned_abs()));
    for node in (1..tree.len()).rev() {
        widths[tree.parent(node)] = widths[tree.parent(node)].saturating_add(widths[node]);
    }
    widths
}

impl Graph<'_> {
    fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let visible = self.visible_nodes();
        let rows = self.frames(&visible).map(|frame| frame.depth + 1).max().unwrap_or(1);
        let page = self.page(title, rows);
        let Some((opening, height)) = split_page(&page) else {
            // With nothing to draw, the page says so.
            return out.write_all(page.as_bytes());
        };
        out.write_all(opening.as_bytes())?;
        let largest_change = self.changes.iter().flatten().fold(1.0, |most, it| it.abs().max(most));
        for frame in self.frames(&visible) {
            let top = height.saturating_sub(BOTTOM_MARGIN + (frame.depth + 1) * ROW_HEIGHT) + 1;
            self.draw(&frame, top, largest_change, out)?;
        }
        out.write_all(b"</svg></svg>")
    }

    fn percent(&self, width: f64) -> f64 {
        100.0 * width / self.widths[0] as f64
    }

    fn name(&self, node: usize) -> &str {
        if node == 0 { "all" } else { &self.tree.names[self.tree.name_of(node)] }
    }

    /// Those that are wide enough, by parent and then by name. Each comes with its offset in its parent.
    fn visible_nodes(&self) -> Vec<(usize, u64)> {
        let (tree, is_wide) = (&self.tree, |node: usize| {
            self.percent(self.widths[node] as f64) >= defaults::MIN_WIDTH
        });
        let mut nodes = Vec::from_iter((1..tree.len()).filter(|it| is_wide(tree.parent(*it))));
        nodes.sort_unstable_by_key(|node| (tree.parent(*node), self.name(*node)));
        let mut visible = Vec::new();
        for siblings in nodes.chunk_by(|a, b| tree.parent(*a) == tree.parent(*b)) {
            // The parent's own width is at the left.
            let mut offset = self.widths[tree.parent(siblings[0])];
            siblings.iter().for_each(|node| offset = offset.saturating_sub(self.widths[*node]));
            for node in siblings {
                visible.extend(is_wide(*node).then_some((*node, offset)));
                offset = offset.saturating_add(self.widths[*node]);
            }
        }
        visible
    }

    fn frames(&self, visible: &[(usize, u64)]) -> impl Iterator<Item = Frame> {
        let mut pending = vec![Frame { node: 0, depth: 0, start: 0 }];
        std::iter::from_fn(move || {
            let frame = pending.pop()?;
            let callees = &visible[below(visible, frame.node, |(node, _)| self.tree.parent(*node))];
            pending.extend(callees.iter().rev().map(|(node, offset)| Frame {
                node: *node,
                depth: frame.depth + 1,
                start: frame.start.saturating_add(*offset),
            }));
            Some(frame)
        })
    }

    fn unit(&self) -> &'static str {
        match self.meta.unit {
            _ if self.meta.is_fractional => "millionths",
            Unit::Bytes => "bytes",
            Unit::Nanoseconds if !self.meta.counts_samples => "µs",
            _ => "samples",
        }
    }

    /// inferno's picture of one frame above the root, the two together as high as `rows` of ours.
    fn page(&self, title: &str, rows: usize) -> String {
        let span = self.meta.span.map(|span| format!("{:.0} to {:.0}", span.start, span.end));
        let notes =
            span.into_iter().chain(self.meta.warnings.iter().map(|it| as_xml_text(&printable(it))));
        let mut options = Options::default();
        options.title = title.into();
        options.subtitle = notes.reduce(|text, note| text + "; " + &note);
        options.frame_height = rows * ROW_HEIGHT / 2;
        let line = format!("frame {}", self.widths[0]);
        let page =
            crate::in_memory(|out| flamegraph::from_lines(&mut options, [line.as_str()], out));
        String::from_utf8_lossy(&page).into_owned()
    }

    /// With the elements and attributes that inferno's script looks for.
    fn draw(
        &self,
        frame: &Frame,
        top: usize,
        largest_change: f64,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (name, width, start) =
            (as_xml_text(self.name(frame.node)), self.widths[frame.node], frame.start);
        let (left, share) = (self.percent(start as f64), self.percent(width as f64));
        let change = self.changes.as_ref().map(|changes| changes[frame.node]);
        let [red, green, blue] = change
            .map_or_else(|| colour_of_name(&name), |it| colour_of_change(it / largest_change));
        let change = change.map(|it| format!("; {:+.2}%", self.percent(it))).unwrap_or_default();
        write!(
            out,
            "<g><title>{} ({} {}, {share:.2}%{change})</title>\
             <rect x=\"{left:.4}%\" y=\"{top}\" width=\"{share:.4}%\" height=\"{}\" \
             fill=\"rgb({red},{green},{blue})\" fg:x=\"{start}\" fg:w=\"{width}\"/>\
             <text x=\"{:.4}%\" y=\"{}.5\">{}</text></g>",
            escape(&name),
            with_commas(width),
            self.unit(),
            ROW_HEIGHT - 1,
            left + 100.0 * 3.0 / NOMINAL_WIDTH,
            top + 10,
            escape(fitted(&name, share)),
        )
    }
}

/// All that comes before the first frame, and the picture's height.
fn split_page(page: &str) -> Option<(&str, usize)> {
    let frames = page.find("<svg id=\"frames\"")?;
    let opening = &page[..=frames + page[frames..].find('>')?];
    let (height, _) = page.split_once(" height=\"")?.1.split_once('"')?;
    Some((opening, height.parse().ok()?))
}

/// XML has no way to write these two.
fn as_xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// As much of a name as fits into a frame of this share of the picture.
fn fitted(name: &str, percent: f64) -> String {
    let character = defaults::FONT_SIZE as f64 * defaults::FONT_WIDTH;
    match (percent / 100.0 * NOMINAL_WIDTH / character) as usize {
        ..3 => String::new(),
        room if name.chars().nth(room - 1).is_none() => name.into(),
        room => name.chars().take(room - 2).chain("..".chars()).collect(),
    }
}

fn with_commas(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", with_commas(number / 1000), number % 1000)
    }
}

/// A warm one, and always the same.
fn colour_of_name(name: &str) -> [u8; 3] {
    let [red, green, blue, ..] = FxBuildHasher.hash_one(name).to_le_bytes();
    [205 + red % 50, green % 230, blue % 55]
}

/// `change` is from -1 to 1.
fn colour_of_change(change: f64) -> [u8; 3] {
    let pale = 250 - (150.0 * change.abs()) as u8;
    match change {
        0.0 => [pale; 3],
        ..0.0 => [pale, pale, 255],
        _ => [255, pale, pale],
    }
}
