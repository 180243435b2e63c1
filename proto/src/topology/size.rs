//! Refusing a topology that would cost more to parse than the largest real one.
//!
//! Parsing takes up to a kilobyte for each table and tens of bytes for each token, whatever the
//! file's length. Counting tokens first takes no memory.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::mesh::MAX_NODES;

/// The most of each kind of token that one node can need, however it is written.
const PER_NODE: [(Option<TokenKind>, usize); 6] = [
    (Some(TokenKind::LeftSquareBracket), 3),
    (Some(TokenKind::LeftCurlyBracket), 1),
    (Some(TokenKind::Dot), 1),
    (Some(TokenKind::Comma), 9),
    (Some(TokenKind::Equals), 5),
    (None, 72),
];
/// The settings take no more than a few nodes do.
const SPARE_NODES: usize = 8;

/// The offset of the first token that is one too many.
pub(super) fn excess(text: &str) -> Option<usize> {
    let mut left = PER_NODE.map(|(kind, count)| (kind, count * (MAX_NODES + SPARE_NODES)));
    let mut exhausts = |found: TokenKind| {
        let mut counted = left.iter_mut().filter(|(kind, _)| kind.is_none_or(|kind| kind == found));
        counted.any(|(_, left)| {
            *left -= 1;
            *left == 0
        })
    };
    Source::new(text).lex().find(|token| exhausts(token.kind())).map(|token| token.span().start())
}
