//! One line on standard error that says what `doctor` is at. It shows only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Progress {
        Progress(ProgressBar::new_spinner())
    }

    /// `nodes` is how many the step visits, if it does.
    pub fn step(&self, what: &'static str, nodes: usize) {
        let template = if nodes == 0 { "{spinner} {msg}" } else { "{spinner} {msg} [{bar:24}] {pos}/{len}" };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style.progress_chars("=> ").tick_chars(r"-\|/ "));
        }
        self.0.update(|state| {
            state.set_pos(0);
            state.set_len(nodes as u64);
        });
        self.0.set_message(what);
        self.0.enable_steady_tick(Duration::from_millis(100));
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
