//! Read-only web pages. Their markup, style and script are in `templates/`, and are built into the binary.

mod frame;
mod load;
mod plan;
mod table;
mod timeline;

pub use plan::plan_page;
