//! A line on a terminal that says what a slow command is doing.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::api::words::printable;

/// Work that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);

/// Wiped when it is dropped.
pub struct Loading(ProgressBar);

impl Loading {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{wide_msg} {elapsed}").expect("the template is sound");
        let bar = ProgressBar::hidden().with_style(style);
        if io::stderr().is_terminal() {
            let bar = bar.downgrade();
            thread::spawn(move || {
                thread::sleep(PATIENCE);
                if let Some(bar) = bar.upgrade().filter(|bar| !bar.message().is_empty()) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(Duration::from_millis(200));
                }
            });
        }
        Self(bar)
    }

    pub fn say(&self, what: impl Display) {
        self.0.set_message(printable(&what.to_string()).into_owned());
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
