//! What all saved state has in common: a first line with its type and checksum, and JSON after that.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;

const NAME: &str = "atomic-limiter-snapshot";
const VERSION: &str = "1";

/// State that cannot be saved, or a snapshot that cannot be restored. The limiter is as it was.
///
/// ```
/// # use atomic_limiter::*;
/// let limiter = RateLimiter::new(Quota::per_day(5));
/// let snapshot = limiter.save();
/// let error = limiter.restore(&snapshot[..snapshot.len() - 5]).unwrap_err();
/// assert!(error.to_string().contains("damaged or cut off"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotError(pub(crate) String);

/// `kind` is the name of the type whose state it is.
pub(crate) fn write(kind: &str, state: &impl Serialize) -> Result<Vec<u8>, SnapshotError> {
    let first_line = |body: &[u8]| format!("{NAME} {VERSION} {kind} {}\n", checksum(body));
    let mut snapshot = first_line(b"").into_bytes();
    let body_start = snapshot.len();
    serde_json::to_writer(&mut snapshot, state)
        .map_err(|error| SnapshotError(format!("a key cannot be written as JSON: {error}")))?;
    let first_line = first_line(&snapshot[body_start..]);
    snapshot[..body_start].copy_from_slice(first_line.as_bytes());
    snapshot.push(b'\n');
    Ok(snapshot)
}

pub(crate) fn read<T: DeserializeOwned>(kind: &str, snapshot: &[u8]) -> Result<T, SnapshotError> {
    let damaged = || SnapshotError("the snapshot is damaged or cut off".into());
    let text = str::from_utf8(snapshot).map_err(|_| damaged())?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let (first_line, body) = text.split_once('\n').unwrap_or((text, ""));
    let cause = match first_line.split_whitespace().take(5).collect::<Vec<_>>()[..] {
        [] => "the snapshot is empty".into(),
        [NAME, VERSION, _, sum] if sum != checksum(body.as_bytes()) => return Err(damaged()),
        [NAME, VERSION, saved, _] if saved == kind => match serde_json::from_str(body) {
            Ok(state) => return Ok(state),
            Err(error) => format!("the snapshot does not fit this {kind}: {error}"),
        },
        [NAME, VERSION, saved, _] => format!("the snapshot is of a {saved:.40}, not of a {kind}"),
        [NAME, version, ..] if version != VERSION => {
            format!("the snapshot is in format {version:.40}, and this release reads {VERSION}")
        }
        [name, ..] if NAME.starts_with(name) => return Err(damaged()),
        _ => format!("this is not a snapshot, which would start with {NAME:?}"),
    };
    Err(SnapshotError(cause))
}

fn checksum(body: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(body))
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SnapshotError {}
