//! The rule for a name that goes into headers and Redis keys as it is.

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c| matches!(c, ' '..='~') && !"\"\\:{}".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "the name {name:?} must be 1 to 64 printable ASCII characters, without quotes, backslashes, colons or braces"
    ))
}
