//! How a gRPC client is told a call's status.

use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use http_body::Frame;

pub const STATUS: &str = "grpc-status";
pub const MESSAGE: &str = "grpc-message";

/// The gRPC code that means what an HTTP status does.
pub fn code(status: StatusCode) -> u16 {
    match status.as_u16() {
        400 => 3,       // INVALID_ARGUMENT
        401 => 16,      // UNAUTHENTICATED
        403 => 7,       // PERMISSION_DENIED
        404 => 5,       // NOT_FOUND
        413 | 429 => 8, // RESOURCE_EXHAUSTED
        503 => 14,      // UNAVAILABLE
        _ => 2,         // UNKNOWN
    }
}

/// Where a reply's status goes once its head has been sent.
#[derive(Clone, Copy)]
pub enum Framing {
    /// In HTTP trailers.
    Grpc,
    /// In a last message of the body, since a browser cannot read trailers.
    Web,
    /// As for `Web`, in base64.
    WebText,
}

impl Framing {
    /// The framing of a request or a reply with these headers, if it is gRPC's.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let content_type: &[u8] = headers.get(CONTENT_TYPE)?.as_bytes();
        let base: &[u8] = content_type.split(|byte| b"+; ".contains(byte)).next()?;
        [
            ("application/grpc", Self::Grpc),
            ("application/grpc-web", Self::Web),
            ("application/grpc-web-text", Self::WebText),
        ]
        .into_iter()
        .find_map(|(name, framing)| base.eq_ignore_ascii_case(name.as_bytes()).then_some(framing))
    }

    /// The frame that ends a reply with the status in `answer`, if there is one.
    pub fn last_frame(self, mut answer: HeaderMap) -> Option<Frame<Bytes>> {
        answer.get(STATUS)?;
        answer.remove(CONTENT_TYPE);
        Some(match self {
            Self::Grpc => Frame::trailers(answer),
            Self::Web => Frame::data(web_trailers(&answer).into()),
            Self::WebText => {
                use base64::prelude::{BASE64_STANDARD, Engine};
                Frame::data(BASE64_STANDARD.encode(web_trailers(&answer)).into())
            }
        })
    }
}

/// gRPC-Web's message for trailers: a flag, a length, and the fields as HTTP/1 writes them.
fn web_trailers(trailers: &HeaderMap) -> Vec<u8> {
    const IS_TRAILERS: u8 = 0x80;
    let fields: Vec<u8> = trailers
        .iter()
        .flat_map(|(name, value)| [name.as_ref(), &b":"[..], value.as_bytes(), b"\r\n"].concat())
        .collect();
    let mut message: Vec<u8> = vec![IS_TRAILERS];
    message.put_u32(fields.len() as u32);
    message.extend(fields);
    message
}
