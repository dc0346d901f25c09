//! Times and durations as people type them.

use std::time::Duration;

use jiff::{
    SignedDuration, SpanRelativeTo, Timestamp, ZonedDateTime,
    civil::{Date, DateTime, Time},
};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// How far back a query on history looks unless told otherwise.
const DEFAULT_RANGE: SignedDuration = SignedDuration::from_mins(5);

/// From `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
pub struct Span {
    #[ts(type = "string")]
    pub start: Timestamp,
    #[ts(type = "string")]
    pub end: Timestamp,
}

impl Span {
    pub fn duration(&self) -> SignedDuration {
        self.end.duration_since(self.start)
    }

    /// The smallest span that contains both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The time that is in both, if there is any.
    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) })
            .filter(|it| it.start < it.end)
    }
}

/// The time between the first and the last of some spans that none of them covers.
pub fn gaps_between(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| span.start);
    let (mut reached, mut gaps) =
        (spans.first().map(|span| span.end).unwrap_or_default(), Vec::new());
    for span in spans {
        gaps.extend((span.start > reached).then_some(Span { start: reached, end: span.start }));
        reached = reached.max(span.end);
    }
    gaps
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "{0:?} is not a time: write 10m, 2h ago, 03:00, yesterday, 2026-12-24 03:00, RFC 3339 or, for a file, +2s"
    )]
    NotATime(String),
    #[error("{0:?} is not a duration: write a positive number and a unit, such as 30s, 10m or 14d")]
    NotADuration(String),
    #[error("the range would begin at {start:.0} and end at {end:.0}: give a start before the end")]
    Backwards { start: Timestamp, end: Timestamp },
}

/// Parses `500ms`, `1.5h`, `1h 30m`, `14 days` and the like.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let span: Option<jiff::Span> = text.trim().to_lowercase().parse().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(SignedDuration::is_positive)
        .map(SignedDuration::unsigned_abs)
        .ok_or_else(|| TimeError::NotADuration(text.into()))
}

/// A time as typed, before the present is known.
#[derive(Clone, Copy)]
enum Typed {
    Ago(Duration),
    /// From the start of a file. History has none, and takes it for so long ago.
    Offset(Duration),
    /// A time of day without a date.
    Clock(Time),
    DaysAgo(i8, Time),
    Civil(DateTime),
    Exact(Timestamp),
}

impl Typed {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        if text == "now" {
            return Some(Self::Ago(Duration::ZERO));
        }
        if let Some(seconds) = text.strip_prefix('@') {
            return Timestamp::from_second(seconds.parse().ok()?).ok().map(Self::Exact);
        }
        if let Some(length) =
            text.strip_prefix('+').filter(|it| !it.contains(':') && !it.ends_with("ago"))
        {
            let is_zero = length.trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0.0);
            return (if is_zero { Some(Duration::ZERO) } else { parse_duration(length).ok() })
                .map(Self::Offset);
        }
        for (word, days) in [("today", 0), ("yesterday", 1)] {
            match text.strip_prefix(word).map(str::trim) {
                Some("") => return Some(Self::DaysAgo(days, Time::midnight())),
                Some(rest) => return Some(Self::DaysAgo(days, parse_clock(rest)?)),
                None => {}
            }
        }
        // The duration parser would take `03:00:00` for three hours.
        if !text.contains(':') {
            let length = text.strip_suffix("ago").or(text.strip_prefix('-')).unwrap_or(&text);
            if let Ok(duration) = parse_duration(length) {
                return Some(Self::Ago(duration));
            }
        }
        if let Ok(exact) = text.to_uppercase().parse() {
            return Some(Self::Exact(exact));
        }
        if let Some(clock) = parse_clock(&text) {
            return Some(Self::Clock(clock));
        }
        let (date, clock) = text.split_once([' ', 't']).unwrap_or((&text, "0:00"));
        let date = Date::strptime("%Y-%m-%d", date).ok()?;
        Some(Self::Civil(date.to_datetime(parse_clock(clock.trim())?)))
    }

    /// A time of day means its first occurrence after `after` if given, else its latest one.
    fn resolve(self, now: &ZonedDateTime, after: Option<Timestamp>) -> Option<Timestamp> {
        let zone = now.time_zone();
        let local = |date: Date, time: Time| zone.to_timestamp(date.to_datetime(time)).ok();
        match (self, after) {
            (Self::Ago(duration) | Self::Offset(duration), _) => {
                now.timestamp().checked_sub(duration).ok()
            }
            (Self::Clock(time), Some(after)) => {
                let date = zone.to_datetime(after).date();
                local(date, time).filter(|at| *at > after).or(local(date.tomorrow().ok()?, time))
            }
            (Self::Clock(time), None) => local(now.date(), time)
                .filter(|at| *at <= now.timestamp())
                .or(local(now.date().yesterday().ok()?, time)),
            (Self::DaysAgo(days, time), _) => {
                local(now.date().checked_sub(jiff::Span::new().days(days)).ok()?, time)
            }
            (Self::Civil(civil), _) => local(civil.date(), civil.time()),
            (Self::Exact(exact), _) => Some(exact),
        }
    }
}

fn parse_clock(text: &str) -> Option<Time> {
    ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|format| Time::strptime(format, text).ok())
}

/// Checks the spelling of a time; for command-line parsers.
pub fn check_time(text: &str) -> Result<String, TimeError> {
    Typed::parse(text).map(|_| text.into()).ok_or_else(|| TimeError::NotATime(text.into()))
}

/// The range that `--since` and `--until` describe.
pub fn resolve_range(
    since: Option<&str>,
    until: Option<&str>,
    now: &ZonedDateTime,
) -> Result<Span, TimeError> {
    let resolve = |text: &str, after: Option<Timestamp>| {
        Typed::parse(text)
            .and_then(|typed| Some((typed, typed.resolve(now, after)?)))
            .ok_or_else(|| TimeError::NotATime(text.into()))
    };
    let since = since.map(|text| resolve(text, None)).transpose()?;
    let anchor = since
        .filter(|(typed, _)| !matches!(typed, Typed::Ago(_) | Typed::Offset(_)))
        .map(|(_, at)| at);
    let end = match until {
        Some(text) => resolve(text, anchor)?.1,
        None => now.timestamp(),
    };
    let start = since.map_or(end.checked_sub(DEFAULT_RANGE).unwrap_or(end), |(_, at)| at);
    if start < end { Ok(Span { start, end }) } else { Err(TimeError::Backwards { start, end }) }
}

/// Whether a time is counted from the start of a file.
pub fn is_offset(text: &str) -> bool {
    matches!(Typed::parse(text), Some(Typed::Offset(_)))
}

/// The same for a file that covers `whole`. An end that is not given is the file's.
pub fn resolve_in_file(
    since: Option<&str>,
    until: Option<&str>,
    whole: Span,
    now: &ZonedDateTime,
) -> Result<Span, TimeError> {
    let resolve = |text: &str, after: Option<Timestamp>| {
        let time = Typed::parse(text).and_then(|typed| match typed {
            Typed::Offset(offset) => whole.start.checked_add(offset).ok(),
            typed => typed.resolve(now, after),
        });
        time.ok_or_else(|| TimeError::NotATime(text.into()))
    };
    let start = since.map(|text| resolve(text, None)).transpose()?;
    let end = until.map(|text| resolve(text, start.or(Some(whole.start)))).transpose()?;
    match (start, end) {
        (Some(start), Some(end)) if end <= start => Err(TimeError::Backwards { start, end }),
        _ => {
            Ok(Span { start: start.unwrap_or(Timestamp::MIN), end: end.unwrap_or(Timestamp::MAX) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(since: Option<&str>, until: Option<&str>) -> Result<String, TimeError> {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(1));
        let now =
            jiff::civil::datetime(2026, 12, 25, 12, 30, 0, 0).to_zoned_datetime(zone).unwrap();
        let span = resolve_range(since, until, &now)?;
        let local = |at: Timestamp| {
            at.to_zoned_datetime(now.time_zone().clone()).strftime("%d %T").to_string()
        };
        Ok(format!("{} - {}", local(span.start), local(span.end)))
    }

    #[test]
    fn reads_each_way_of_typing_a_time() {
        for (typed, start) in [
            ("10m", "25 12:20:00"),
            ("2h ago", "25 10:30:00"),
            ("1 day ago", "24 12:30:00"),
            ("-90s", "25 12:28:30"),
            ("+90s", "25 12:28:30"),
            ("1h30m", "25 11:00:00"),
            ("03:00", "25 03:00:00"),
            ("3:00:05", "25 03:00:05"),
            ("23:00", "24 23:00:00"),
            ("Yesterday", "24 00:00:00"),
            ("yesterday 03:00", "24 03:00:00"),
            ("today", "25 00:00:00"),
            ("2026-12-24", "24 00:00:00"),
            ("2026-12-24 03:00", "24 03:00:00"),
            ("2026-12-24T03:00:00", "24 03:00:00"),
            ("2026-12-24T03:00:00Z", "24 04:00:00"),
            ("2026-12-24T03:00:00.5-05:00", "24 09:00:00"),
            ("@1798156800", "25 01:00:00"),
        ] {
            assert_eq!(range(Some(typed), None), Ok(format!("{start} - 25 12:30:00")), "{typed}");
        }
    }

    #[test]
    fn an_end_without_a_date_follows_the_start() {
        assert_eq!(range(Some("23:00"), Some("01:00")).unwrap(), "24 23:00:00 - 25 01:00:00");
        assert_eq!(
            range(Some("2026-12-20 03:00"), Some("03:10")).unwrap(),
            "20 03:00:00 - 20 03:10:00"
        );
        assert_eq!(range(Some("3d"), Some("03:00")).unwrap(), "22 12:30:00 - 25 03:00:00");
    }

    #[test]
    fn the_default_is_the_five_minutes_before_the_end() {
        assert_eq!(range(None, None).unwrap(), "25 12:25:00 - 25 12:30:00");
        assert_eq!(range(None, Some("03:00")).unwrap(), "25 02:55:00 - 25 03:00:00");
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for typed in ["", "10", "01/02/2026", "25:00", "soon", "2026-13-01"] {
            assert_eq!(range(Some(typed), None), Err(TimeError::NotATime(typed.into())));
        }
        assert!(matches!(range(Some("1h"), Some("2h")), Err(TimeError::Backwards { .. })));
        assert!(parse_duration("0s").is_err() && parse_duration("-1s").is_err());
    }
}
