//! What the readers of hand-edited files share.

/// What is wrong with a file, and what to do about it. The reader adds the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}; {remedy}")]
pub struct FileError {
    pub line: usize,
    pub problem: String,
    pub remedy: String,
}

/// The text without the mark that some editors put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}
