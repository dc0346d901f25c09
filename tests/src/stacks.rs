//! Assertions on folded stacks and on `top`'s rows.

use std::fmt;

use serde_json::Value;

/// Stacks, outermost frame first, with their samples.
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

fn is_truncated(frames: &[String]) -> bool {
    frames[0].starts_with("[truncated")
}

fn is_match(name: &str, frame: &str) -> bool {
    name.strip_suffix('*').map_or(name == frame, |start| frame.starts_with(start))
}

/// Whether `frames` has the `;`-separated `path`, in which `*` stands for any frames, and a name
/// that ends in `*` for any with that beginning.
fn contains(frames: &[String], path: &str) -> bool {
    let mut rest = frames;
    path.split(";*;").all(|part| {
        let names: Vec<&str> = part.split(';').collect();
        let at = rest
            .windows(names.len())
            .position(|run| names.iter().zip(run).all(|(name, frame)| is_match(name, frame)));
        at.inspect(|at| rest = &rest[at + names.len()..]).is_some()
    })
}

/// Whether the stack could have `path`. A marker of missing frames or of unnamed code may stand for any of its names
/// but the last.
fn agrees_with(frames: &[String], path: &str) -> bool {
    let names: Vec<&str> = path.split(';').collect();
    let last = names.len() - 1;
    // Which beginnings of the path, by their length, the frames so far end with.
    let mut matched = vec![false; names.len()];
    for frame in frames {
        matched[0] = true;
        let is_gap = frame.starts_with("[truncated") || frame.starts_with("[unnamed");
        let mut next = vec![false; names.len()];
        for (index, name) in names.iter().enumerate() {
            match *name {
                _ if !matched[index] => {}
                _ if is_gap => next[index..].fill(true),
                "*" => (matched[index + 1], next[index]) = (true, true),
                name if !is_match(name, frame) => {}
                _ if index == last => return true,
                _ => next[index + 1] = true,
            }
        }
        matched = next;
    }
    false
}

/// How far a share that is found in so many samples may be from the true one: four standard deviations, which chance
/// passes once in 16,000 times.
pub fn margin(share: f64, samples: u64) -> f64 {
    4.0 * (share * (1.0 - share) / samples as f64).sqrt()
}

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let parse = |line: &str| {
            let (frames, count) =
                line.rsplit_once(' ').unwrap_or_else(|| panic!("not folded stacks: {folded}"));
            (
                frames.split(';').map(String::from).collect(),
                count.parse().unwrap_or_else(|_| panic!("not folded stacks: {folded}")),
            )
        };
        Self(folded.lines().map(parse).collect())
    }

    pub fn count(&self, wanted: impl Fn(&[String]) -> bool) -> u64 {
        self.0.iter().filter(|(frames, _)| wanted(frames)).map(|(_, count)| count).sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    /// The samples whose stacks have a path such as `main;*;solve;relax`.
    pub fn with(&self, path: &str) -> u64 {
        self.count(|frames| contains(frames, path))
    }

    pub fn percent(&self, path: &str) -> f64 {
        100.0 * self.with(path) as f64 / self.total() as f64
    }

    /// Checks how many stacks reach a root.
    #[track_caller]
    pub fn assert_whole(&self, percent: f64) -> &Self {
        let whole = 100.0 * self.count(|frames| !is_truncated(frames)) as f64 / self.total() as f64;
        eprintln!("{whole:.2}% of {} stacks are whole", self.total());
        assert!(
            self.total() >= 100 && whole >= percent,
            "{whole:.1}% are whole:\n{}",
            self.only(is_truncated)
        );
        self
    }

    /// Checks that at least `percent` of the samples have the path.
    #[track_caller]
    pub fn assert_has(&self, path: &str, percent: f64) -> &Self {
        assert!(
            self.with(path) > 0 && self.percent(path) >= percent,
            "{:.1}% have {path}:\n{self}",
            self.percent(path)
        );
        self
    }

    /// Like [`Stacks::assert_has`], and no stack reaches the path's last function otherwise. One that says that it
    /// lacks frames or the name of generated code must have the rest of the path.
    #[track_caller]
    pub fn assert_path(&self, path: &str, percent: f64) -> &Self {
        let last = path.rsplit(';').next().unwrap();
        let wrong = self.only(|frames| contains(frames, last) && !agrees_with(frames, path));
        assert!(wrong.0.is_empty(), "these do not have {path}:\n{wrong}");
        self.assert_has(path, percent)
    }

    /// Checks that each stack has a function exactly so often, or less often and says that it lacks frames.
    #[track_caller]
    pub fn assert_depth(&self, function: &str, depth: usize) -> &Self {
        let wrong = self.only(|frames| {
            let found = frames.iter().filter(|it| *it == function).count();
            found > depth || (found < depth && !is_truncated(frames))
        });
        assert!(wrong.0.is_empty(), "these do not have {function} {depth} times:\n{wrong}");
        self
    }

    #[track_caller]
    pub fn assert_lacks(&self, path: &str) -> &Self {
        assert_eq!(
            self.with(path),
            0,
            "{path} is in:\n{}",
            self.only(|frames| contains(frames, path))
        );
        self
    }

    /// Without the file and line that tell namesakes apart.
    pub fn without_places(mut self) -> Self {
        for name in self.0.iter_mut().flat_map(|(frames, _)| frames) {
            name.truncate(name.find(" (").unwrap_or(name.len()));
        }
        self
    }

    pub fn only(&self, wanted: impl Fn(&[String]) -> bool) -> Self {
        Self(self.0.iter().filter(|(frames, _)| wanted(frames)).cloned().collect())
    }
}

impl fmt::Display for Stacks {
    /// The inner ends of the heaviest stacks, with repeated frames shown once.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stacks = self.0.clone();
        stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        stacks.iter_mut().take(8).try_for_each(|(frames, count)| {
            frames.dedup();
            let text = frames.join(";");
            let end = &text[text.ceil_char_boundary(text.len().saturating_sub(400))..];
            writeln!(formatter, "{count:>6} {end}")
        })
    }
}

/// The row of that name in an answer.
#[track_caller]
pub fn row<'a>(answer: &'a Value, name: &str) -> &'a Value {
    let rows = answer["rows"].as_array().unwrap();
    let names: Vec<_> = rows.iter().take(12).map(|row| &row["name"]).collect();
    rows.iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no row is {name}: {names:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_excuses_only_the_frames_that_it_stands_for() {
        let agrees = |stack: &str| {
            agrees_with(
                &Vec::from_iter(stack.split(';').map(String::from)),
                "main;*;solve;step;relax",
            )
        };
        let right = [
            "_start;main;solve;step;relax;sin",
            "main;a;b;solve;step;relax",
            "[truncated: too deep];b;solve;step;relax",
            "[truncated: too deep];step;relax",
            "main;solve;[unnamed code];relax",
        ];
        let wrong = [
            "solve;step;relax",
            "main;solve;other;relax",
            "[truncated: too deep];other;relax",
            "[truncated: too deep];other;step;relax",
            "main;[unnamed code];solve;other;relax",
            "main;solve;step;[unnamed code]",
        ];
        assert_eq!((right.map(agrees), wrong.map(agrees)), ([true; 5], [false; 6]));
    }
}
