//! Any text as one word of a generated file, with nothing in it expanded.

/// A YAML string, for the fields in which Compose and Kubernetes expand `$`.
pub fn word(text: &str) -> String {
    yaml(&text.replace('$', "$$"))
}

/// A YAML list of [`word`]s.
pub fn words(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| word(text)).collect::<Vec<_>>().join(", "))
}

/// A YAML string. JSON's would do, but for the characters that YAML forbids or takes for newlines.
pub fn yaml(text: &str) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

/// An argument in `ExecStart=`, by systemd.syntax(7) and systemd.service(5).
pub fn systemd(text: &str) -> String {
    systemd_string(&text.replace('$', "$$"))
}

/// An assignment in `Environment=`, where `$` has no meaning.
pub fn systemd_variable(name: &str, value: &str) -> String {
    systemd_string(&format!("{name}={value}"))
}

fn systemd_string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".into(),
        ' '..='~' => c.into(),
        _ => c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
