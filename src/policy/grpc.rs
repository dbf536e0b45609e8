//! What is particular to gRPC: how to know a call, and its statuses.

/// The media type of a content type that is some flavour of gRPC, such as `application/grpc-web+proto`.
pub(crate) fn media_type(content_type: &[u8]) -> Option<&str> {
    let media_type = str::from_utf8(content_type).ok()?.split(';').next()?.trim();
    let (kind, format) = media_type.split_once('+').unwrap_or((media_type, ""));
    let kinds = ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
    let is_plain = format.len() <= 64
        && format.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_plain && kinds.iter().any(|known| kind.eq_ignore_ascii_case(known))).then_some(media_type)
}

/// How like a call's a path is.
#[derive(PartialEq, PartialOrd)]
pub(super) enum Likeness {
    None,
    /// It has two names, as `/orders/create` does.
    Possible,
    /// Its service has a package or a capital, as in `/Orders/Create`.
    Likely,
    /// It has both, as `/shop.v1.Orders/Create` does.
    Certain,
}

pub(super) fn likeness(path: &str) -> Likeness {
    let is_name = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let names = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    let names =
        names.filter(|(service, method)| is_name(method) && service.split('.').all(is_name));
    let Some((service, _)) = names else { return Likeness::None };
    let (package, name) = service.rsplit_once('.').unwrap_or(("", service));
    match (!package.is_empty(), name.starts_with(|first: char| first.is_ascii_uppercase())) {
        (true, true) => Likeness::Certain,
        (false, false) => Likeness::Possible,
        _ => Likeness::Likely,
    }
}

/// The HTTP status that a `grpc-status` counts as, for refunds. Only a fault that no client can cause at
/// will counts as 500.
pub(crate) fn http_status(grpc_status: &[u8]) -> u16 {
    match grpc_status.trim_ascii() {
        b"0" => 200,
        b"1" => 499,
        b"2" | b"4" | b"13" | b"14" | b"15" => 500,
        b"5" | b"12" => 404,
        b"6" | b"10" => 409,
        b"7" => 403,
        b"8" => 429,
        b"16" => 401,
        _ => 400,
    }
}

/// The `grpc-status` of a refusal whose usual HTTP status is this.
pub(crate) fn status_of_refusal(http_status: u16) -> u64 {
    match http_status {
        429 => 8,
        503 => 14,
        _ => 13,
    }
}
