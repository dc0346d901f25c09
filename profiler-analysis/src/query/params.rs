//! A question as the parameters of an HTTP request.

use clap::{CommandFactory, Parser};
use serde_json::Value;

use super::{QueryError, Question};

impl Question {
    pub fn is_command(name: &str) -> bool {
        Self::command_line(name).is_some()
    }

    fn command_line(name: &str) -> Option<clap::Command> {
        <Self as CommandFactory>::command().find_subcommand(name).cloned()
    }

    /// The flags that are set, by their names with underscores.
    pub fn to_params(&self) -> Vec<(String, String)> {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else { return Vec::new() };
        let param = |(name, value): (String, Value)| match value {
            Value::Null | Value::Bool(false) => None,
            Value::String(text) => Some((name, text)),
            other => Some((name, other.to_string())),
        };
        fields.into_iter().filter_map(param).collect()
    }

    /// Reads parameters named as the flags are, with dashes or underscores.
    pub fn from_params(command: &str, params: &[(String, String)]) -> Result<Self, QueryError> {
        let usage = QueryError::Usage;
        let definition = Self::command_line(command)
            .ok_or_else(|| usage(format!("there is no query {command:?}")))?;
        let mut flags = vec![String::new(), command.to_owned()];
        let mut operands = vec!["--".to_owned()];
        for (name, value) in params {
            let id = name.replace('-', "_");
            let argument = definition
                .get_arguments()
                .find(|argument| argument.get_id() == id.as_str())
                .ok_or_else(|| usage(format!("{command} has no parameter {name:?}")))?;
            match (argument.get_long(), argument.get_action().takes_values(), value.as_str()) {
                (None, ..) => operands.push(value.clone()),
                (Some(long), true, _) => flags.push(format!("--{long}={value}")),
                (Some(long), false, "" | "1" | "true") => flags.push(format!("--{long}")),
                (Some(_), false, "0" | "false") => {}
                _ => return Err(usage(format!("{name} is true or false, not {value:?}"))),
            }
        }
        Self::try_parse_from(flags.into_iter().chain(operands)).map_err(|error| {
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default();
            let words: Vec<_> = cause.trim_start_matches("error: ").split_whitespace().collect();
            usage(words.join(" "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(params: &[(&str, &str)]) -> Result<Question, QueryError> {
        let params: Vec<_> = params.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        Question::from_params("top", &params)
    }

    #[test]
    fn parameters_round_trip() {
        let question =
            parse(&[("pid", "7"), ("no-inline", ""), ("focus", "--x"), ("full_names", "0")])
                .unwrap();
        let params = question.to_params();
        let text: Vec<_> = params.iter().map(|(k, v)| format!("{k}={v}")).collect();
        assert_eq!(text, ["by=function", "focus=--x", "no_inline=true", "pid=7"]);
        assert_eq!(Question::from_params("top", &params).unwrap().to_params(), params);
    }

    #[test]
    fn bad_parameters_are_named() {
        for (name, value, message) in [
            ("pdi", "1", "no parameter \"pdi\""),
            ("pid", "x", "invalid value 'x' for '--pid"),
            ("focus", "(", "unclosed group"),
            ("no_inline", "maybe", "true or false"),
        ] {
            let error = parse(&[(name, value)]).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
