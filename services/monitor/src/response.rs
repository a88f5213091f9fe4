//! Writing a whole response into a buffer.

use core::fmt::{self, Write};
use core::ops::Range;

use crate::request::{Answer, Refusal, Request};
use crate::source::Snapshot;
use crate::text::Cursor;
use crate::{Source, json, metrics};

/// The head states the body's length, so it is written last, into this much room before the body.
const HEAD_ROOM_BYTES: usize = 640;

const PAGE: &str = concat!(
    include_str!("page/page.html"),
    "<style>\n",
    include_str!("page/page.css"),
    "</style>\n<script>\n",
    include_str!("page/page.js"),
    "</script>\n",
);

/// The page is constant, and loads nothing but the status. With no trusted type allowed, its
/// script cannot turn text into markup even by mistake.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data:; connect-src 'self'; base-uri 'none'; \
    form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Returns where in `buffer` the response lies, or an error if it does not fit.
pub(crate) fn write(
    buffer: &mut [u8],
    request: Request,
    snapshot: &Snapshot<'_, impl Source>,
) -> Result<Range<usize>, fmt::Error> {
    let mut body = Cursor::new(&mut buffer[HEAD_ROOM_BYTES..]);
    let mut status = "200 OK";
    let content_type = match request.answer {
        Answer::Page => body.write_str(PAGE).and(Ok("text/html; charset=utf-8")),
        Answer::Status => json::write(&mut body, snapshot).and(Ok("application/json")),
        Answer::Metrics => {
            metrics::write(&mut body, snapshot).and(Ok("text/plain; version=0.0.4; charset=utf-8"))
        }
        Answer::Refusal(refusal) => {
            let explanation;
            (status, explanation) = explain(refusal);
            writeln!(body, "{status}: {explanation}").and(Ok("text/plain; charset=utf-8"))
        }
    }?;
    let body_bytes = body.written_bytes;

    let mut head = heapless::String::<HEAD_ROOM_BYTES>::new();
    write!(
        head,
        "HTTP/1.1 {status}\r\n\
         Content-Type: {content_type}\r\n\
         Content-Length: {body_bytes}\r\n\
         Content-Security-Policy: {CONTENT_POLICY}\r\n\
         X-Content-Type-Options: nosniff\r\n\
         Cache-Control: no-store\r\n\
         Allow: GET, HEAD\r\n\
         Connection: close\r\n\r\n"
    )?;
    let start = HEAD_ROOM_BYTES - head.len();
    buffer[start..HEAD_ROOM_BYTES].copy_from_slice(head.as_bytes());
    Ok(start..HEAD_ROOM_BYTES + if request.wants_body { body_bytes } else { 0 })
}

fn explain(refusal: Refusal) -> (&'static str, &'static str) {
    match refusal {
        Refusal::Malformed => ("400 Bad Request", "that is not a whole HTTP/1.0 or 1.1 request"),
        Refusal::NotFound => ("404 Not Found", "the paths are /, /status.json and /metrics"),
        Refusal::Method => ("405 Method Not Allowed", "this service only takes GET and HEAD"),
        Refusal::HeadTooLarge => {
            ("431 Request Header Fields Too Large", "the limits are 8192 bytes and 64 headers")
        }
        Refusal::ResponseTooLarge => {
            ("500 Internal Server Error", "the response is larger than its buffer")
        }
    }
}
