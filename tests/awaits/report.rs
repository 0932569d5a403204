//! Profiles some async code, and reads the report as a user would.

use std::panic::Location;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stackspy::{AsyncSpy, AsyncSpyBuilder, Labels, Limit, Profile, View};
use tokio::runtime::{Builder, Runtime};

pub const MS: Duration = Duration::from_millis(1);
/// How long the awaits of most tests take.
pub const WAIT: Duration = Duration::from_millis(100);

/// A profiler sees the futures of all tests.
pub fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn builder(view: View) -> AsyncSpyBuilder {
    AsyncSpy::builder().name("test").view(view).limit(Limit::All).width(300)
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The awaits of one wrapped future, and what it returns. Tasks that it spawns run only once it waits.
pub fn awaits_of<T>(future: impl Future<Output = T>) -> (Report, T) {
    let (_turn, spy) = (one_at_a_time(), builder(View::Awaits).start());
    let result = runtime().block_on(Labels::new().with("test", "1").wrap(future));
    (Report::of(&spy.close()), result)
}

/// An await that a test has timed.
#[derive(Debug)]
pub struct Timed {
    place: String,
    began: Instant,
    pub elapsed: Duration,
}

/// Begins to time what the caller's line awaits.
#[track_caller]
pub fn here() -> Timed {
    let caller = Location::caller();
    let file = caller.file().rsplit('/').next().unwrap();
    let place = format!("{file}:{}:", caller.line());
    Timed { place, began: Instant::now(), elapsed: Duration::ZERO }
}

impl Timed {
    /// Ends the time, as in `here().after(future.await)`.
    pub fn after<T>(self, _: T) -> Self {
        Self { elapsed: self.began.elapsed(), ..self }
    }
}

pub struct Report(pub String);

/// The cells of a row that are numbers.
pub fn cells(row: &str) -> Vec<&str> {
    let cells = row.trim_end_matches(|it: char| it == ' ' || ('█'..='▏').contains(&it)).split("  ");
    cells.map(str::trim).filter(|cell| cell.starts_with(|it: char| it.is_ascii_digit())).collect()
}

pub fn time_in(cell: &str) -> Duration {
    let (number, unit) = cell.split_once(' ').unwrap_or_else(|| panic!("{cell} is no time"));
    let units = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let (_, seconds) = units.into_iter().find(|&(name, _)| name == unit).unwrap();
    Duration::from_secs_f64(number.parse::<f64>().unwrap() * seconds)
}

impl Report {
    pub fn of(profile: &Profile) -> Self {
        Self(profile.to_string())
    }

    /// The part of the report from a title on.
    #[track_caller]
    pub fn from(&self, title: &str) -> Self {
        Self(
            self.0[self.0.find(title).unwrap_or_else(|| panic!("no {title} in\n{self}"))..]
                .to_owned(),
        )
    }

    /// The first line that starts with `start` and has `part`.
    #[track_caller]
    pub fn row(&self, start: &str, part: &str) -> &str {
        let found = self.0.lines().find(|line| line.starts_with(start) && line.contains(part));
        found.unwrap_or_else(|| panic!("no row `{start}` with `{part}` in\n{self}"))
    }

    /// The first time in the row of an await.
    #[track_caller]
    pub fn time_at(&self, start: &str, timed: &Timed) -> Duration {
        time_in(cells(self.row(start, &timed.place))[0])
    }

    /// Checks that an await which cannot have ended within `least` is read to within 5%.
    #[track_caller]
    pub fn assert_wait(&self, start: &str, timed: &Timed, least: Duration) {
        let allowed = least.mul_f64(0.95)..timed.elapsed.mul_f64(1.05);
        assert!(
            allowed.contains(&self.time_at(start, timed)),
            "not {allowed:?} at {timed:?}:\n{self}"
        );
    }

    /// The time of all rows of the first table.
    pub fn total(&self) -> Duration {
        let rows = self.0.lines().skip_while(|line| !line.starts_with('─')).skip(1);
        let rows = rows.take_while(|line| !line.is_empty()).filter(|line| line.contains('%'));
        rows.filter(|line| !line.starts_with(' ')).map(|row| time_in(cells(row)[0])).sum()
    }

    #[track_caller]
    pub fn assert_has(&self, part: &str) {
        assert!(self.0.contains(part), "no `{part}` in\n{self}");
    }

    #[track_caller]
    pub fn assert_has_all(&self, parts: &[&str]) {
        for part in parts {
            self.assert_has(part);
        }
    }

    #[track_caller]
    pub fn assert_lacks(&self, part: &str) {
        assert!(!self.0.contains(part), "`{part}` in\n{self}");
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Runs `work` in a task of its own, [`WAIT`] after the caller has begun to wait.
pub fn later(work: impl FnOnce() + Send + 'static) -> tokio::task::JoinHandle<()> {
    tokio::spawn(async {
        tokio::time::sleep(WAIT).await;
        work();
    })
}
