//! The markup of a flame graph. All text passes through [`markup`] here.

use std::io::{self, Write};
use std::sync::Arc;

use crate::text::markup;

const ROW: usize = 17;
const HEADER: usize = 76;
const CAPTION: usize = 28;
/// The width until a script fits the graph to the window, and where scripts do not run.
const NOMINAL_WIDTH: usize = 1200;
/// A narrower frame has no room for a label.
const MIN_LABELLED: f64 = 24.0 / NOMINAL_WIDTH as f64;
/// The frames span the page but for 1% at each side.
const SPAN: f64 = 98.0;

pub struct Document {
    pub title: String,
    pub legend: Vec<Key>,
    pub graphs: Vec<Graph>,
}

pub struct Key {
    pub label: &'static str,
    pub fill: String,
    pub class: &'static str,
}

pub struct Graph {
    pub caption: String,
    /// Parents first, and from left to right.
    pub blocks: Vec<Block>,
    /// See [`super::undrawn::describe`].
    pub undrawn: Option<String>,
}

#[derive(Default)]
pub struct Block {
    pub name: Arc<str>,
    pub facts: String,
    pub depth: usize,
    /// A fraction of the graph, as `width` is.
    pub start: f64,
    pub width: f64,
    pub fill: String,
    pub class: &'static str,
    /// Fractions of the block that get another fill, from its right end.
    pub overlays: Vec<(f64, &'static str)>,
}

impl Document {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let height = HEADER + self.graphs.iter().map(Graph::height).sum::<usize>().max(CAPTION);
        write!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{NOMINAL_WIDTH}" height="{height}" viewBox="0 0 {NOMINAL_WIDTH} {height}">
<title>{title}</title>
<style>{style}</style>
<defs><pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
<rect width="6" height="6" fill="#e3c2ff"/><rect width="3" height="6" fill="#b980f0"/></pattern></defs>
<rect width="100%" height="100%" fill="#fff"/>
"##,
            title = markup(&self.title),
            style = include_str!("flamegraph.css"),
        )?;
        let mut top = HEADER;
        for graph in &self.graphs {
            graph.write(top, out)?;
            top += graph.height();
        }
        if self.graphs.is_empty() {
            writeln!(out, r#"<text x="1%" y="{}">No samples</text>"#, HEADER + ROW)?;
        }
        self.write_header(out)?;
        writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))
    }

    /// Last, since it stays over the frames while they scroll.
    fn write_header(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(
            out,
            r##"<g id="header"><rect width="100%" height="{HEADER}" fill="#fff"/>
<svg x="1%" width="76%" height="28"><text id="title" y="21">{}</text></svg>
<text id="unzoom" class="button hidden" x="99%" dx="-130" y="21" tabindex="0" role="button">Reset zoom</text>
<text id="leaf" class="button hidden" x="99%" dx="-56" y="21" tabindex="0" role="button">Go to leaf</text>
<text id="search" class="button hidden" x="99%" y="21" tabindex="0" role="button">Search</text>
<text id="matched" x="99%" y="46"></text>
<text id="details" x="1%" y="68" aria-live="polite"></text>
<svg id="legend" x="1%">"##,
            markup(&self.title),
        )?;
        let mut x = 1;
        for Key { label, fill, class } in &self.legend {
            write!(
                out,
                r#"<rect class="{class}" x="{x}" y="35" width="22" height="14" fill="{fill}"/>"#
            )?;
            writeln!(out, r#"<text x="{}" y="46">{label}</text>"#, x + 27)?;
            x += 44 + 7 * label.len();
        }
        writeln!(out, "</svg></g>")
    }
}

impl Graph {
    fn rows(&self) -> usize {
        self.blocks.iter().map(|block| block.depth + 1).max().unwrap_or(0)
    }

    fn height(&self) -> usize {
        CAPTION + self.rows() * ROW
    }

    /// The root is at the bottom, with the caption under it.
    fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        let bottom = top + self.rows() * ROW;
        writeln!(out, r#"<g class="graph">"#)?;
        if let Some(undrawn) = &self.undrawn {
            writeln!(out, r#"<metadata>{undrawn}</metadata>"#)?;
        }
        for block in &self.blocks {
            block.write(bottom - (block.depth + 1) * ROW, out)?;
        }
        let mut caption = markup(&self.caption);
        if self.undrawn.is_some() {
            caption += "; the narrowest and deepest frames are left out";
        }
        writeln!(out, r#"<text class="caption" x="1%" y="{}">{caption}</text></g>"#, bottom + ROW)
    }
}

impl Block {
    /// An inner `svg` clips the label, and lets a zoom move the whole block by two attributes.
    fn write(&self, y: usize, out: &mut dyn Write) -> io::Result<()> {
        let Self { depth, fill, class, .. } = self;
        let (name, facts) = (markup(&self.name), markup(&self.facts));
        let (x, width) = ((100.0 - SPAN) / 2.0 + SPAN * self.start, SPAN * self.width);
        let narrow = if self.width < MIN_LABELLED { " narrow" } else { "" };
        write!(
            out,
            r#"<g class="frame{narrow}" data-depth="{depth}"><title>{name} ({facts})</title>"#
        )?;
        write!(out, r#"<svg x="{x:.6}%" y="{y}" width="{width:.6}%" height="{}">"#, ROW - 1)?;
        let class = if class.is_empty() { String::new() } else { format!(r#" class="{class}""#) };
        write!(out, r#"<rect{class} width="100%" height="100%" fill="{fill}"/>"#)?;
        let mut right = 100.0;
        for (part, fill) in &self.overlays {
            let width = 100.0 * part;
            right -= width;
            write!(
                out,
                r#"<rect x="{right:.3}%" width="{width:.3}%" height="100%" fill="{fill}"/>"#
            )?;
        }
        writeln!(out, r#"<text x="3" y="12">{name}</text></svg></g>"#)
    }
}
