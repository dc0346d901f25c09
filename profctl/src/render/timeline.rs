//! A timeline as rows of bars.

use profiler_analysis::query::timeline::{Series, Timeline};

use super::{summary, table::table, value};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_COLUMNS: usize = 60;

pub fn timeline(answer: &Timeline) -> String {
    let steps = answer.series.first().map_or(1, |series| series.values.len());
    let merged = steps.div_ceil(MAX_COLUMNS).max(1);
    let columns = |series: &Series| {
        series.values.chunks(merged).map(|it| it.iter().sum()).collect::<Vec<f64>>()
    };
    let highest = answer.series.iter().flat_map(columns).fold(f64::MIN_POSITIVE, f64::max);
    let rows = answer.series.iter().map(|series| {
        let bars = columns(series)
            .into_iter()
            .map(|it| BARS[((it / highest * 8.0).ceil() as usize).min(8)]);
        let name = series.name.clone().unwrap_or("[other]".into());
        vec![value(series.total, answer.summary.value_unit), name, bars.collect()]
    });
    let seconds = answer.first_step.map_or(0, |step| step.duration().as_secs() * merged as i64);
    let heading = format!("{seconds} s A COLUMN<");
    format!("{}\n{}", summary(&answer.summary), table(&["TOTAL", "NAME<", &heading], rows))
}
