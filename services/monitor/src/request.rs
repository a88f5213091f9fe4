//! Deciding what a request asks for.

/// The longest request line and headers, together. Browsers send cookies of other local services.
pub(crate) const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;

/// What a request is answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Page,
    Status,
    Metrics,
    Refusal(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Malformed,
    NotFound,
    Method,
    HeadTooLarge,
    ResponseTooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) answer: Answer,
    /// False for HEAD, whose refusals have no body either.
    pub(crate) wants_body: bool,
}

/// `None` while more bytes are needed. `has_ended` says that none will come.
pub(crate) fn parse(bytes: &[u8], has_ended: bool) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let answer = match head.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => match (head.method, head.path) {
            (Some("GET" | "HEAD"), Some(target)) => route(target),
            _ => Err(Refusal::Method),
        },
        Ok(_) if bytes.len() >= MAX_HEAD_BYTES => Err(Refusal::HeadTooLarge),
        Ok(_) if !has_ended => return None,
        Err(httparse::Error::TooManyHeaders) => Err(Refusal::HeadTooLarge),
        _ => Err(Refusal::Malformed),
    };
    let wants_body = head.method != Some("HEAD");
    Some(Request { answer: answer.unwrap_or_else(Answer::Refusal), wants_body })
}

fn route(target: &str) -> Result<Answer, Refusal> {
    let target = target.split_once('?').map_or(target, |(before_query, _)| before_query);
    // A target may be a whole URL (RFC 9112, section 3.2.2).
    let path = match target.split_once("://") {
        _ if target.starts_with('/') => target,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => {
            rest.find('/').map_or("/", |start| &rest[start..])
        }
        _ => return Err(Refusal::Malformed),
    };
    match path {
        "/" => Ok(Answer::Page),
        "/status.json" => Ok(Answer::Status),
        "/metrics" => Ok(Answer::Metrics),
        _ => Err(Refusal::NotFound),
    }
}
