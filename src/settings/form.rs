//! The forms that a JSON Schema allows a value to take, such as "text or a list".

use std::ops::RangeInclusive;

use itertools::Itertools;
use serde_json::Value;

/// One JSON type that a schema allows, with the schema that applies to a value of that type.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    pub json_type: &'a str,
    pub schema: &'a Value,
}

/// The forms that a schema allows, except null.
pub fn forms(schema: &Value) -> Vec<Form<'_>> {
    if let Some(alternatives) = schema["anyOf"].as_array() {
        return alternatives.iter().flat_map(forms).collect();
    }

    let json_types = match &schema["type"] {
        Value::Array(several) => several,
        one => std::slice::from_ref(one),
    };
    json_types
        .iter()
        .filter_map(Value::as_str)
        .filter(|json_type| *json_type != "null")
        .map(|json_type| Form { json_type, schema })
        .collect()
}

/// The schema of the values in a map whose keys the user chooses, such as `labels`.
pub fn free_form_schema(map_schema: &Value) -> Option<&Value> {
    map_schema
        .get("additionalProperties")
        .filter(|schema| schema.is_object())
}

impl Form<'_> {
    /// The JSON value that a scalar means in this form, if it is valid in this form.
    pub(super) fn parse_scalar(&self, text: &str) -> Option<Value> {
        match self.json_type {
            "string" => self.parse_string(text).map(Value::from),
            "boolean" => parse_boolean(text).map(Value::from),
            "number" => self.parse_number(text).map(Value::from),
            "integer" => self.parse_integer(text).map(Value::from),
            _ => None,
        }
    }

    /// An enum's values match in any case, and are returned in the schema's spelling.
    fn parse_string<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        match self.choices() {
            Some(mut choices) => choices.find(|choice| choice.eq_ignore_ascii_case(text)),
            None => Some(text),
        }
    }

    fn parse_number(&self, text: &str) -> Option<f64> {
        let number = text.trim().parse().ok()?;
        self.range().contains(&number).then_some(number)
    }

    fn parse_integer(&self, text: &str) -> Option<i64> {
        let number = self.parse_number(text)?;
        (number.fract() == 0.0).then_some(number as i64)
    }

    /// The form in words, such as "a whole number from 0 to 10".
    pub fn describe(&self) -> String {
        match self.json_type {
            "string" => match self.choices() {
                Some(mut choices) => format!("one of {}", choices.join(", ")),
                None => "text".to_owned(),
            },
            "boolean" => "true or false".to_owned(),
            "integer" => format!("a whole number {}", self.describe_range()),
            "number" => format!("a number {}", self.describe_range()),
            "array" => "a list".to_owned(),
            _ => "a map".to_owned(),
        }
    }

    fn describe_range(&self) -> String {
        let (minimum, maximum) = self.range().into_inner();
        match self.schema.get("maximum") {
            Some(_) => format!("from {minimum} to {maximum}"),
            None => format!("of {minimum} or more"),
        }
    }

    /// The allowed strings, if the schema is an enum.
    fn choices(&self) -> Option<impl Iterator<Item = &str>> {
        let values = self.schema["enum"].as_array()?;
        Some(values.iter().filter_map(Value::as_str))
    }

    /// Unless the schema says otherwise, a number is not negative and fits in an `i32`.
    fn range(&self) -> RangeInclusive<f64> {
        let minimum = self.schema["minimum"].as_f64().unwrap_or(0.0);
        let maximum = self.schema["maximum"]
            .as_f64()
            .unwrap_or(f64::from(i32::MAX));
        minimum..=maximum
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
