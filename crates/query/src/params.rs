//! A question as the parameters of an HTTP request. They are its flags: clap reads them, and serde writes them.

use clap::{Arg, ArgAction};
use serde_json::Value;

use crate::{QueryError, Question};

/// The words of a command line that say the same as one parameter.
fn as_flag(flag: &Arg, value: &str) -> Result<Option<String>, QueryError> {
    let name = flag.get_long().unwrap_or_default();
    match value {
        _ if flag.get_action().takes_values() => Ok(Some(format!("--{name}={value}"))),
        "" | "1" | "true" => Ok(Some(format!("--{name}"))),
        "0" | "false" => Ok(None),
        _ => Err(QueryError::Usage(format!(
            "invalid value '{value}' for '--{name}': it is true or false"
        ))),
    }
}

/// Clap's first paragraph, on one line.
fn usage_error(error: clap::Error) -> QueryError {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    QueryError::Usage(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
}

fn texts_of(value: Value) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::String(text) => vec![text],
        Value::Array(values) => values.into_iter().flat_map(texts_of).collect(),
        other => vec![other.to_string()],
    }
}

impl Question {
    fn fields(&self) -> serde_json::Map<String, Value> {
        match serde_json::json!(self) {
            Value::Object(fields) => fields,
            _ => unreachable!("options are a struct"),
        }
    }

    /// The flags that are set, by their names with underscores.
    pub fn to_params(&self) -> Vec<(String, String)> {
        let pairs = |(name, value): (String, Value)| {
            texts_of(value).into_iter().map(move |text| (name.clone(), text))
        };
        self.fields().into_iter().flat_map(pairs).collect()
    }

    /// Reads parameters named as the flags are, with dashes or underscores.
    pub fn from_params(command: &str, given: &[(String, String)]) -> Result<Self, QueryError> {
        let usage = QueryError::Usage;
        let (definition, from_flags) = Self::flags_of(command)
            .ok_or_else(|| usage(format!("there is no query {command:?}")))?;
        let (mut words, mut operands, mut seen) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in given {
            let id = name.replace('-', "_");
            let flag = (definition.get_arguments().find(|it| it.get_id() == id.as_str()))
                .ok_or_else(|| usage(format!("{command} has no parameter {name:?}")))?;
            if !seen.contains(&flag.get_id()) {
                seen.push(flag.get_id());
            } else if !matches!(flag.get_action(), ArgAction::Append) {
                return Err(usage(format!("the parameter {name:?} is given more than once")));
            }
            if flag.is_positional() {
                operands.push(value.clone());
            } else {
                words.extend(as_flag(flag, value)?);
            }
        }
        let mut required = definition.get_arguments().filter(|it| it.is_required_set());
        if let Some(missing) = required.find(|it| !seen.contains(&it.get_id())) {
            return Err(usage(format!(
                "{command} requires the parameter \"{}\"",
                missing.get_id()
            )));
        }
        drop(required);
        let words = words.into_iter().chain(["--".into()]).chain(operands);
        let flags = definition.no_binary_name(true).try_get_matches_from(words);
        flags.and_then(|it| from_flags(&it)).map_err(usage_error)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn parse(command: &str, params: &[(&str, &str)]) -> Result<Question, QueryError> {
        let params: Vec<_> = params.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        Question::from_params(command, &params)
    }

    #[test]
    fn every_flag_is_written_as_it_is_read() {
        for command in Question::COMMANDS {
            let definition = Question::flags_of(command).unwrap().0;
            let flags: BTreeSet<_> =
                definition.get_arguments().map(|it| it.get_id().to_string()).collect();
            let operand = Vec::from_iter(flags.contains("function").then_some(("function", "-f")));
            let fields = parse(command, &operand).unwrap().fields();
            assert_eq!(flags, fields.keys().cloned().collect(), "{command}");
            for flag in definition.get_arguments().filter(|it| it.get_action().takes_values()) {
                for choice in flag.get_possible_values() {
                    let given = (flag.get_id().as_str(), choice.get_name());
                    let question = parse(command, &[&operand[..], &[given]].concat()).unwrap();
                    assert_eq!(question.fields()[given.0], given.1, "{command}");
                }
            }
        }
    }

    #[test]
    fn parameters_round_trip() {
        let given = [
            ("pid", "7"),
            ("no-inline", ""),
            ("focus", "--x"),
            ("full_names", "0"),
            ("label", "a=b=c"),
            ("label", "d="),
            ("by", "label:x"),
            ("process", ""),
        ];
        let params = parse("top", &given).unwrap().to_params();
        let text: Vec<_> = params.iter().map(|(k, v)| format!("{k}={v}")).collect();
        assert_eq!(
            text.join(" "),
            "by=label:x focus=--x label=a=b=c label=d= no_inline=true pid=7 process="
        );
        assert_eq!(Question::from_params("top", &params).unwrap().to_params(), params);
    }

    #[test]
    fn bad_parameters_are_named() {
        for (command, name, value, message) in [
            ("top", "pdi", "1", "no parameter \"pdi\""),
            ("top", "help", "", "no parameter \"help\""),
            ("top", "pid", "x", "invalid value 'x' for '--pid"),
            ("top", "focus", "(", "unclosed group"),
            ("top", "no_inline", "maybe", "true or false"),
            ("top", "label", "rank", "KEY=VALUE"),
            ("top", "by", "label:", "possible values"),
            ("top", "spread", "x", "possible values: rank, thread"),
            ("top", "tid", "1", "more than once"),
            ("callers", "module", "a", "requires the parameter \"function\""),
            ("diff", "base_until", "1h", "--base-since"),
        ] {
            let error = parse(command, &[("tid", "1"), (name, value)]).unwrap_err().to_string();
            assert!(error.contains(message) && !error.contains('\n'), "{error}");
        }
    }
}
