//! What a request asks for, and its answer.

use std::io;

use bytes::Bytes;
use heapledger::profile;
use heapledger::report::{self, live};
use http::header::{ALLOW, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::origin::is_cross_origin;

const JSON: &str = "application/json";

pub enum Route {
    Page,
    State,
    Stacks { mark: u64 },
    Snapshot,
    Metrics,
    Pprof,
    Start,
    Stop,
    Refused(StatusCode, &'static str),
    WrongMethod { allowed: &'static str },
}

impl Route {
    /// Only the end of the path counts, since not every router takes the prefix off.
    pub fn of(request: &Parts) -> Self {
        let mut segments = request.uri.path().rsplit('/');
        let (name, folder) = (segments.next().unwrap_or(""), segments.next().unwrap_or(""));
        let parameter = |key: &str| {
            request
                .uri
                .query()?
                .split('&')
                .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        };
        let route: Self = match (folder, name) {
            ("profiler", "start") => Self::Start,
            ("profiler", "stop") => Self::Stop,
            ("pprof", "heap" | "allocs") if parameter("seconds").is_some() => Self::Refused(
                StatusCode::BAD_REQUEST,
                "for a difference, take two profiles and use pprof's -diff_base",
            ),
            ("pprof", "heap" | "allocs") => Self::Pprof,
            (_, "snapshot.json") => Self::Snapshot,
            (_, "metrics") => Self::Metrics,
            (_, "state.json") => Self::State,
            (_, "stacks.json") => match parameter("since").map_or(Ok(0), str::parse) {
                Ok(mark) => Self::Stacks { mark },
                Err(_) => Self::Refused(StatusCode::BAD_REQUEST, "`since` must be a number"),
            },
            ("pprof", _) if !name.is_empty() => {
                Self::Refused(StatusCode::NOT_FOUND, "the only profiles are heap and allocs")
            }
            _ => Self::Page,
        };
        match (matches!(route, Self::Start | Self::Stop), &request.method) {
            (true, &Method::POST) if is_cross_origin(request) => {
                Self::Refused(StatusCode::FORBIDDEN, "a page from another origin may not do this")
            }
            (true, &Method::POST) | (false, &Method::GET | &Method::HEAD) => route,
            (true, _) => Self::WrongMethod { allowed: "POST" },
            (false, _) => Self::WrongMethod { allowed: "GET, HEAD" },
        }
    }

    pub fn answer(self, registry: &Registry) -> Response<Bytes> {
        let answer: io::Result<Response<Bytes>> = match self {
            Self::Page => written("text/html; charset=utf-8", |out| live::write_page(out)),
            Self::State => written(JSON, |out| live::write_state(out)),
            Self::Stacks { mark } => written(JSON, |out| live::write_stacks(out, mark)),
            Self::Snapshot => {
                written(JSON, |out| Ok(serde_json::to_writer(out, &report::snapshot())?))
            }
            Self::Metrics => metrics(registry),
            Self::Pprof => pprof(),
            Self::Start => start(),
            Self::Stop => {
                profile::stop();
                Ok(text(StatusCode::OK, "the profiler is off"))
            }
            Self::Refused(status, why) => Ok(text(status, why)),
            Self::WrongMethod { allowed } => {
                let mut response = text(StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}"));
                response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
                Ok(response)
            }
        };
        answer.unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
    }
}

fn start() -> io::Result<Response<Bytes>> {
    // Starting again would forget what has been recorded.
    if !profile::is_recording() {
        profile::start(profile::Options::default())?;
    }
    Ok(text(StatusCode::OK, "the profiler is recording"))
}

fn metrics(registry: &Registry) -> io::Result<Response<Bytes>> {
    let mut page = String::new();
    prometheus_text::encode(&mut page, registry).map_err(io::Error::other)?;
    Ok(typed("text/plain; version=0.0.4; charset=utf-8", page.into()))
}

fn pprof() -> io::Result<Response<Bytes>> {
    let Some(profile) = profile::live() else {
        let advice = "the profiler is off: POST to profiler/start, or press the page's button";
        let mut response = text(StatusCode::CONFLICT, advice);
        // With this header, `go tool pprof` prints the text.
        response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
        return Ok(response);
    };
    written("application/octet-stream", |out| profile.write_pprof(out))
}

fn written(
    kind: &'static str,
    write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<Response<Bytes>> {
    let mut body: Vec<u8> = Vec::new();
    write(&mut body).map(|()| typed(kind, body.into()))
}

fn typed(kind: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn text(status: StatusCode, line: &str) -> Response<Bytes> {
    let mut response = typed("text/plain; charset=utf-8", format!("{line}\n").into());
    *response.status_mut() = status;
    response
}
