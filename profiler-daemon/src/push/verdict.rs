//! What a backend's answer means. Only the protocol's own success is one: a proxy's login page comes with 200 too.

use profiler_formats::otlp;
use prost::Message;

use super::protocol::Protocol;

/// gRPC and Connect have one status for a size and for a rate, and Go's servers often answer 400 for a size. So only
/// their words tell. These are those of grpc-go and connect-go, of Go's HTTP server, and of Pyroscope's validation.
const WORDS_FOR_SIZE: [&str; 4] =
    ["larger than", "too large", "exceeds the size limit", "exceeds the samples count limit"];
/// In the first byte of a gRPC-Web frame.
const TRAILERS_FLAG: u8 = 0x80;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// Something is wrong with the backend or the configuration, and not with the request.
    Later(String),
    /// An error inside the backend or a limit of its own, which may be either.
    Failed(String),
    /// Nothing of it was taken, and its halves may be.
    TooLarge(String),
    Never(String),
}

impl Verdict {
    /// `header` looks up one of the response's.
    pub fn of(
        protocol: Protocol,
        status: u16,
        header: impl Fn(&str) -> Option<String>,
        body: &[u8],
    ) -> Self {
        let cause = format!("HTTP status {status}: {}", String::from_utf8_lossy(body));
        match status {
            200..300 => Self::of_success(protocol, header, body),
            413 => Self::TooLarge(cause),
            400 | 422 | 429 | 500 if is_about_size(&cause) => Self::TooLarge(cause),
            429 | 500 => Self::Failed(cause),
            400 | 409..=417 | 422 => Self::Never(cause),
            _ => Self::Later(cause),
        }
    }

    fn of_success(
        protocol: Protocol,
        header: impl Fn(&str) -> Option<String>,
        body: &[u8],
    ) -> Self {
        let content_type = header("content-type").unwrap_or_default().to_ascii_lowercase();
        let content_type = content_type.split(';').next().unwrap_or_default().trim();
        let is_of_protocol = content_type == protocol.content_type()
            || protocol == Protocol::Parca && content_type.starts_with("application/grpc");
        if !is_of_protocol {
            return Self::Later(format!(
                "the answer has the content type {content_type:?}, and not {:?}: is that the URL of {}, with no \
                 login page before it?",
                protocol.content_type(),
                protocol.name()
            ));
        }
        let decoded = match protocol {
            Protocol::Parca => return Self::of_grpc(header, body),
            Protocol::Otlp => otlp::rejection(body),
            // Its response has no fields.
            Protocol::Pyroscope => <()>::decode(body).map(|()| None),
        };
        match decoded {
            Ok(rejection) => rejection.map_or(Self::Accepted, Self::Never),
            Err(_) => Self::Failed("the answer is not the protocol's response".into()),
        }
    }

    /// gRPC-Web puts its status in the headers, or in the body's last frame.
    fn of_grpc(header: impl Fn(&str) -> Option<String>, body: &[u8]) -> Self {
        let trailers = String::from_utf8_lossy(trailers(body).unwrap_or_default());
        let field = |name: &str| {
            let mut fields = trailers.lines().filter_map(|line| line.split_once(':'));
            let trailer = fields.find(|(key, _)| key.eq_ignore_ascii_case(name));
            trailer.map(|(_, value)| value.trim().to_owned()).or_else(|| header(name))
        };
        let Some(code) = field("grpc-status") else {
            return Self::Later("the answer has no gRPC status: is that Parca's URL?".into());
        };
        let message = field("grpc-message").unwrap_or_default().replace("%20", " ");
        let cause = format!("gRPC status {code}: {message}");
        match code.as_str() {
            "0" => Self::Accepted,
            "8" if is_about_size(&cause) => Self::TooLarge(cause),
            // An invalid argument, a profile that exists already, or one out of range.
            "3" | "6" | "11" => Self::Never(cause),
            "2" | "8" | "13" => Self::Failed(cause),
            _ => Self::Later(cause),
        }
    }
}

fn is_about_size(cause: &str) -> bool {
    WORDS_FOR_SIZE.iter().any(|words| cause.contains(words))
}

/// A frame is a byte of flags, a length of four, and its contents.
fn trailers(mut body: &[u8]) -> Option<&[u8]> {
    loop {
        let (&[flags, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let (contents, rest) = rest.split_at_checked(u32::from_be_bytes(length) as usize)?;
        if flags & TRAILERS_FLAG != 0 {
            return Some(contents);
        }
        body = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Protocol; 3] = [Protocol::Pyroscope, Protocol::Parca, Protocol::Otlp];

    fn with_type(protocol: Protocol, status: u16, content_type: &str, body: &[u8]) -> Verdict {
        Verdict::of(
            protocol,
            status,
            |name| (name == "content-type").then(|| content_type.into()),
            body,
        )
    }

    fn verdict(protocol: Protocol, status: u16, body: &[u8]) -> Verdict {
        with_type(protocol, status, protocol.content_type(), body)
    }

    fn grpc(trailers: &str) -> Verdict {
        let frames = [&[0, 0, 0, 0, 0, 0x80, 0, 0, 0, trailers.len() as u8], trailers.as_bytes()];
        verdict(Protocol::Parca, 200, &frames.concat())
    }

    #[test]
    fn only_a_fault_of_the_request_is_permanent() {
        for status in [301, 401, 403, 404, 408, 503] {
            assert!(matches!(verdict(Protocol::Pyroscope, status, b""), Verdict::Later(_)));
        }
        assert!(matches!(verdict(Protocol::Pyroscope, 400, b""), Verdict::Never(_)));
        assert!(matches!(verdict(Protocol::Pyroscope, 429, b""), Verdict::Failed(_)));
        assert!(matches!(grpc("grpc-status:14\r\n"), Verdict::Later(_)));
        assert!(matches!(verdict(Protocol::Otlp, 200, b"\x0a\x02\x08\x01"), Verdict::Never(_)));
    }

    #[test]
    fn only_the_protocols_own_success_is_one() {
        assert_eq!(grpc("grpc-status: 0\r\n"), Verdict::Accepted);
        assert_eq!(verdict(Protocol::Pyroscope, 200, b""), Verdict::Accepted);
        assert_eq!(
            with_type(Protocol::Otlp, 200, "Application/X-Protobuf; a=b", b"\x0a\0"),
            Verdict::Accepted
        );
        for protocol in ALL {
            for (content_type, body) in
                [("text/html", "<p>grpc-status: 0\n"), ("application/json", "{}"), ("", "")]
            {
                assert!(matches!(
                    with_type(protocol, 200, content_type, body.as_bytes()),
                    Verdict::Later(_)
                ));
            }
            assert_ne!(verdict(protocol, 200, b"<html>grpc-status: 0\n"), Verdict::Accepted);
        }
    }

    #[test]
    fn a_size_is_told_from_a_rate() {
        assert!(ALL.iter().all(|it| matches!(verdict(*it, 413, b""), Verdict::TooLarge(_))));
        let exhausted =
            |message: &str| grpc(&format!("grpc-status: 8\r\ngrpc-message: {message}\r\n"));
        assert!(matches!(
            exhausted("grpc: received message larger than max (9 vs. 4)"),
            Verdict::TooLarge(_)
        ));
        assert!(matches!(exhausted("slow down"), Verdict::Failed(_)));
        let connect = |message: &str| verdict(Protocol::Pyroscope, 429, message.as_bytes());
        assert!(matches!(
            connect("message size 9 is larger than configured max 4"),
            Verdict::TooLarge(_)
        ));
        assert!(matches!(
            connect("push rate limit (4 MiB) exceeded while adding 9 KiB"),
            Verdict::Failed(_)
        ));
    }
}
