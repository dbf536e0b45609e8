//! Text as a row of numbers, words and single signs.

/// The text that is still to be read.
pub(super) struct Text<'a>(pub(super) &'a str);

impl<'a> Text<'a> {
    /// The next word as it was written, or nothing at the end.
    pub(super) fn peek(&mut self) -> &'a str {
        self.0 = self.0.trim_start_matches(|c: char| c.is_whitespace() || ",;:=".contains(c));
        let Some(first) = self.0.chars().next() else { return "" };
        let continues = |c: char| match first {
            '0'..='9' | '.' => c.is_ascii_digit() || "_.,".contains(c),
            _ => first.is_alphabetic() && c.is_alphabetic(),
        };
        let end = self.0.find(|c| !continues(c)).unwrap_or(self.0.len());
        self.0[..end.max(first.len_utf8())].trim_end_matches(',')
    }

    pub(super) fn is_at_number(&mut self) -> bool {
        self.peek().starts_with(|c: char| c.is_ascii_digit() || c == '.')
    }

    /// Whether the next word is one of `choices`, in any letter case.
    pub(super) fn is_at(&mut self, choices: &[&str]) -> bool {
        choices.contains(&&*self.peek().to_lowercase())
    }

    /// Moves past the next word if it is one of `choices`.
    pub(super) fn skip(&mut self, choices: &[&str]) -> bool {
        let found = self.is_at(choices);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn advance(&mut self) {
        let length = self.peek().len();
        self.0 = &self.0[length..];
    }

    /// The message for a next word that is not `what`.
    pub(super) fn expected(&mut self, what: &str) -> String {
        match self.peek() {
            "" => format!("the text ends early; expected {what}"),
            word => format!("found {word:?}; expected {what}"),
        }
    }
}
