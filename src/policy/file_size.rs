//! Refusing a file that is too large before it is parsed, since a parser needs many times its size in memory.

use super::check::{MAX_LIMITS, check_count};
use super::error::ConfigError;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Half a million keys of 64 characters take about a third of this.
pub(super) const MAX_BYTES: usize = 100_000_000;

/// A list of the most keys and networks that a config can have, one to a line, has about 12 million.
const MAX_TOML_TOKENS: usize = 16_000_000;

/// A table takes the parser about a kilobyte. The most plans that a config can have need five of these each.
const MAX_TOML_OPENINGS: usize = 1_100_000;

pub(super) fn check_length(bytes: usize) -> Result<(), ConfigError> {
    if bytes > MAX_BYTES { Err(ConfigError::new("a config can be at most 100 MB")) } else { Ok(()) }
}

/// Text that is not JSON passes, for the parser to say what is wrong with it.
pub(super) fn check_json(text: &str) -> Result<(), ConfigError> {
    #[derive(Deserialize)]
    struct OnlyLimits {
        limit: Vec<IgnoredAny>,
    }
    check_length(text.len())?;
    let limits = serde_json::from_str(text).map_or(0, |OnlyLimits { limit }| limit.len());
    check_count(limits, MAX_LIMITS, "limits")
}

/// A limit is either under the heading `[[limit]]`, or a `{` directly in a list. No other list holds tables.
pub(super) fn check_toml(text: &str) -> Result<(), ConfigError> {
    check_length(text.len())?;
    let mut tokens = 0;
    let mut limits = 0;
    let mut openings = 0;
    let mut previous = TokenKind::Newline;
    let is_space =
        |kind: &_| matches!(kind, TokenKind::Whitespace | TokenKind::Newline | TokenKind::Comment);
    let kinds = Source::new(text).lex().map(|token| token.kind()).inspect(|_| tokens += 1);
    for kind in kinds.filter(|kind| !is_space(kind)) {
        use TokenKind::{Comma, Dot, LeftCurlyBracket, LeftSquareBracket};
        limits += usize::from(matches!(
            (previous, kind),
            (LeftSquareBracket, LeftSquareBracket) | (LeftSquareBracket | Comma, LeftCurlyBracket)
        ));
        openings += usize::from(matches!(kind, Dot | LeftCurlyBracket | LeftSquareBracket));
        previous = kind;
    }
    check_count(limits, MAX_LIMITS, "limits")?;
    check_count(openings, MAX_TOML_OPENINGS, "tables and lists")?;
    check_count(tokens, MAX_TOML_TOKENS, "words, marks and spaces")
}
