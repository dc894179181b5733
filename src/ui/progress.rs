//! Progress on stderr: live lines on a terminal, and plain ones with a heartbeat anywhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};

use super::print::to_stderr;
use super::{hanging, printable};
use crate::support::progress::{Event, Pending, Sink};

const TICK: Duration = Duration::from_millis(100);
/// A wait that ends sooner than this isn't worth a line.
const SHOW_AFTER: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(15);
const MAX_LINES: usize = 12;

pub struct Display {
    is_verbose: bool,
    is_live: bool,
    screen: Mutex<Screen>,
}

struct Screen {
    waits: BTreeMap<u64, Wait>,
    bar: Option<ProgressBar>,
    last_line_at: Instant,
    warnings: BTreeSet<String>,
    is_prompting: bool,
}

struct Wait {
    what: Pending,
    since: Instant,
    /// The reason that was last printed, and when.
    printed: Option<(String, Instant)>,
}

impl Display {
    pub fn start(is_verbose: bool) -> Arc<Self> {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb")
            && std::env::var_os("CI").is_none();
        let screen = Screen {
            waits: BTreeMap::new(),
            bar: None,
            last_line_at: Instant::now(),
            warnings: BTreeSet::new(),
            is_prompting: false,
        };
        let display = Arc::new(Self {
            is_verbose,
            is_live,
            screen: Mutex::new(screen),
        });
        let ticker = display.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(TICK);
                ticker.tick();
            }
        });
        display
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tick(&self) {
        match self.screen() {
            screen if screen.is_prompting => {}
            mut screen if self.is_live => screen.redraw(),
            mut screen => screen.print_news(),
        }
    }

    /// Takes the live lines off the screen, before a result or an error is printed.
    pub fn clear(&self) {
        let mut screen = self.screen();
        screen.waits.clear();
        screen.redraw();
    }

    /// Blocks until there is an answer. `None` if there is no terminal to ask at.
    pub fn ask(&self, points: &[String], question: &str) -> Option<bool> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
            return None;
        }
        let _turn = ONE_AT_A_TIME.lock();
        {
            let mut screen = self.screen();
            screen.is_prompting = true;
            if let Some(bar) = screen.bar.take() {
                bar.finish_and_clear();
            }
        }
        let points: String = points
            .iter()
            .map(|point| format!("  {} {}\n", style("!").yellow().for_stderr(), printable(point)))
            .collect();
        to_stderr(&format!("{points}{} [y/N] ", style(question).bold().for_stderr()));
        let mut answer = String::new();
        let is_yes = std::io::stdin().read_line(&mut answer).is_ok()
            && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        self.screen().is_prompting = false;
        Some(is_yes)
    }
}

impl Sink for Display {
    fn show(&self, event: Event) {
        let mut screen = self.screen();
        match event {
            Event::Info(text) => screen.line(&printable(&text)),
            Event::Detail(text) if self.is_verbose => {
                screen.line(&style(printable(&text)).dim().for_stderr().to_string())
            }
            Event::Detail(_) => {}
            // A run that plans again would repeat it.
            Event::Warning(text) if !screen.warnings.insert(text.clone()) => {}
            Event::Warning(text) => screen.line(&format!(
                "{} {}",
                style("warning:").yellow().bold().for_stderr(),
                printable(&text)
            )),
            Event::Pending { task, what } => {
                let wait = Wait {
                    what: what.clone(),
                    since: Instant::now(),
                    printed: None,
                };
                screen.waits.entry(task).or_insert(wait).what = what;
            }
            Event::Ended { task, is_done } => {
                if let Some(wait) = screen
                    .waits
                    .remove(&task)
                    .filter(|wait| is_done && wait.since.elapsed() >= SHOW_AFTER)
                {
                    let (mark, seconds) = (style("ready").green().for_stderr(), wait.since.elapsed().as_secs_f64());
                    screen.line(&format!("{mark}    {} ({seconds:.1}s)", printable(&wait.what.subject)));
                }
            }
        }
    }
}

impl Screen {
    fn line(&mut self, text: &str) {
        self.last_line_at = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(|| to_stderr(&format!("{text}\n"))),
            None => to_stderr(&format!("{text}\n")),
        }
    }

    /// Many requests can wait for one thing, such as the API server, and it shows once.
    fn shown(&mut self) -> impl Iterator<Item = &mut Wait> {
        let mut subjects = BTreeSet::new();
        self.waits
            .values_mut()
            .filter(move |wait| wait.since.elapsed() >= SHOW_AFTER && subjects.insert(wait.what.subject.clone()))
    }

    fn redraw(&mut self) {
        let width = usize::from(Term::stderr().size().1).max(20) - 1;
        let waits: Vec<&mut Wait> = self.shown().collect();
        let Some(seconds) = waits.iter().map(|wait| wait.since.elapsed().as_secs()).max() else {
            if let Some(bar) = self.bar.take() {
                bar.finish_and_clear();
            }
            return;
        };
        let mut lines = vec![format!("waiting for {seconds}s")];
        for wait in waits {
            let (subject, reason) = (printable(&wait.what.subject), printable(&wait.what.reason));
            let reason = reason.lines().next().unwrap_or_default();
            // A long reason gets lines of its own, so that its cause isn't cut.
            if subject.len() + reason.len() + 4 <= width {
                lines.push(format!("  {subject}: {}", style(reason).dim().for_stderr()));
            } else {
                lines.push(truncate_str(&format!("  {subject}:"), width, "...").into());
                let letters: Vec<char> = reason.chars().collect();
                let rows = letters
                    .chunks(width - 4)
                    .take(3)
                    .map(|row| row.iter().collect::<String>());
                lines.extend(rows.map(|row| format!("    {}", style(row).dim().for_stderr())));
            }
        }
        if lines.len() > MAX_LINES {
            lines.splice(MAX_LINES.., ["  ...".to_owned()]);
        }
        let look =
            || ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self
            .bar
            .get_or_insert_with(|| ProgressBar::new_spinner().with_style(look()));
        bar.set_message(lines.join("\n"));
        bar.tick();
    }

    fn print_news(&mut self) {
        let is_news = |wait: &&mut Wait| {
            wait.printed
                .as_ref()
                .is_none_or(|(reason, at)| *reason != wait.what.reason && at.elapsed() >= SHOW_AFTER * 2)
        };
        let mut lines: Vec<String> = Vec::new();
        for wait in self.shown().take(MAX_LINES).filter(is_news) {
            lines.push(format!(
                "waiting  {}",
                hanging(&format!("{}: {}", wait.what.subject, wait.what.reason), 9)
            ));
            wait.printed = Some((wait.what.reason.clone(), Instant::now()));
        }
        if lines.is_empty() && self.last_line_at.elapsed() >= HEARTBEAT {
            let pending = self.shown().map(|wait| {
                let reason = wait.what.reason.lines().next().unwrap_or_default();
                printable(&format!(
                    "still waiting after {}s for {}: {reason}",
                    wait.since.elapsed().as_secs(),
                    wait.what.subject
                ))
            });
            lines.extend(pending.take(MAX_LINES));
        }
        for line in &lines {
            self.line(line);
        }
    }
}
