//! Telling a request that another site's page had a browser send.

use http::header::{HOST, ORIGIN};
use http::request::Parts;

/// Browsers send `Sec-Fetch-Site` to HTTPS and to loopback, and `Origin` with every POST. A request
/// with neither is from a program such as curl, which has no user's cookies to borrow.
pub fn is_cross_origin(request: &Parts) -> bool {
    if let Some(site) = request.headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = request.headers.get(ORIGIN) else { return false };
    let from: Option<&str> = origin.to_str().ok().and_then(|it| Some(it.split_once("://")?.1));
    let host: Option<&str> = request.headers.get(HOST).and_then(|it| it.to_str().ok());
    let to: Option<&str> = host.or(request.uri.authority().map(|it| it.as_str()));
    from.zip(to).is_none_or(|(from, to)| !from.eq_ignore_ascii_case(to))
}
