//! Draws the live view.

use clap::ValueEnum;
use profiler_analysis::text::printable;
use ratatui::{
    Frame,
    layout::{Alignment, Constraint, Layout},
    style::{Color, Style},
    text::Line,
    widgets::{Paragraph, Row, Table, Wrap},
};

use super::{
    fetch::Subject,
    state::{KEYS, Order, State},
};
use crate::render;

/// No column but the last is wider.
const MAX_COLUMN: usize = 28;

/// Bold and reversed text are no colours, so they stay under `NO_COLOR`.
fn coloured(colour: Color) -> Style {
    if std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty()) {
        Style::new()
    } else {
        Style::new().fg(colour)
    }
}

fn title(state: &State) -> String {
    let subject = match &state.level.subject {
        Subject::Top(by) => {
            let order = match state.order {
                Order::Own => "self",
                Order::Total => "total",
                Order::Name => "name",
            };
            format!(
                "by {}, sorted by {order}",
                by.to_possible_value().as_ref().map_or("", |it| it.get_name())
            )
        }
        Subject::Callers(name) => format!("callers of {}", name.function),
        Subject::Source(name, asm) => {
            format!("{} of {}", if *asm { "assembly" } else { "source" }, name.function)
        }
    };
    let parts = [
        Some(state.source.clone()),
        Some(subject),
        Some(state.level.query.selection.describe()).filter(|flags| !flags.is_empty()),
        state.range.0.as_ref().map(|since| format!("since {since}")),
        state.is_paused.then(|| "PAUSED".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" | ")
}

pub fn draw(frame: &mut Frame<'_>, state: &mut State) {
    let page = &state.level.page;
    let affected = page.summary.as_ref().and_then(|it| it.notable_affected_percent());
    let advice = affected.map(|percent| {
        format!(
            "{percent:.0}% of the samples lack names, lines or callers: `profctl doctor` says why"
        )
    });
    let message = state
        .problem
        .clone()
        .or(page.note.clone())
        .or(advice)
        .map(|text| printable(&text).into_owned());
    let message_height = message
        .as_ref()
        .map_or(0, |text| (text.len() / usize::from(frame.area().width.max(1)) + 1).min(4) as u16);
    let heights = [
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(message_height),
        Constraint::Length(1),
    ];
    let [head, extent, body, warning, foot] = Layout::vertical(heights).areas(frame.area());

    frame.render_widget(
        Line::styled(printable(&title(state)).into_owned(), coloured(Color::Cyan).bold()),
        head,
    );
    let summary = page
        .summary
        .as_ref()
        .map(|summary| render::summary(summary).trim_end().replace('\n', "; "));
    frame.render_widget(Line::raw(summary.unwrap_or_else(|| "waiting for samples".into())), extent);
    frame.render_widget(
        Paragraph::new(message.unwrap_or_default())
            .style(coloured(Color::Yellow))
            .wrap(Wrap { trim: true }),
        warning,
    );
    let footer = if state.is_typing || !state.level.search.is_empty() {
        format!(
            "/{}{}",
            printable(&state.level.search),
            if state.is_typing { "_" } else { "  (Esc ends the search)" }
        )
    } else {
        "? keys  Enter open  Esc back  g group  t range  s sort  / search  q quit".into()
    };
    frame.render_widget(Line::raw(footer), foot);

    if state.shows_keys {
        let rows = KEYS.iter().map(|(keys, effect)| Row::new([*keys, *effect]));
        return frame
            .render_widget(Table::new(rows, [Constraint::Length(15), Constraint::Fill(1)]), body);
    }
    let (lines, headings) = (state.lines(), &page.headings);
    let cell = |text: &str, heading: &str| {
        let alignment = if heading.ends_with('<') { Alignment::Left } else { Alignment::Right };
        Line::raw(printable(text).into_owned()).alignment(alignment)
    };
    let widths = headings.iter().enumerate().map(|(column, heading)| {
        let widest = lines
            .iter()
            .filter_map(|line| line.cells.get(column))
            .map(|it| it.chars().count())
            .max()
            .unwrap_or(0);
        if column + 1 == headings.len() {
            Constraint::Fill(1)
        } else {
            Constraint::Length(widest.max(heading.len()).min(MAX_COLUMN) as u16)
        }
    });
    let rows = lines.iter().map(|line| {
        Row::new(line.cells.iter().zip(headings).map(|(text, heading)| cell(text, heading)))
    });
    let header =
        Row::new(headings.iter().map(|heading| cell(heading.trim_end_matches('<'), heading)))
            .style(Style::new().bold());
    let table = Table::new(rows, widths)
        .header(header)
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, body, &mut state.level.cursor);
    // ratatui forgets the selection of an empty table.
    let selected = state.level.cursor.selected().unwrap_or(0);
    state.level.cursor.select(Some(selected));
}
