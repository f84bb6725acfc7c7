//! Splits a file of any size into parts that can be parsed one at a time, or in parallel.

use std::io::{BufRead, BufReader, Read};

use cedulon_core::format::{
    Lookahead, TextDecodeError,
    json::{Fragment, Stream},
};

use super::{Artifact, InputError, Message, response};
use crate::artifacts::Malformed;

/// The limit on one JSON value or one line.
const MAX_PART_BYTES: usize = 16 << 20;
/// The limit on a file of saved responses or events, which is one part.
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// The length of the prefix from which the file format is detected.
const FORMAT_DETECTION_BYTES: usize = 4096;

/// One JSON value, one line, or an entire file of saved responses or events.
pub(crate) struct Part {
    pub format: InputFormat,
    pub fragment: Fragment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InputFormat {
    Json,
    Line,
    Responses,
    Events,
}

/// An iterator over a file's parts. Yields at least one item, and none after an error.
pub(crate) struct Parts<'a> {
    /// `None` at the end.
    source: Option<Source<'a>>,
    is_first: bool,
}

enum Source<'a> {
    /// The items of an array at the top level are parts too.
    Json { stream: Stream<'a>, in_array: bool },
    Lines {
        reader: BufReader<Box<dyn Read + Send + 'a>>,
        line: u64,
    },
    SinglePart {
        input: Option<Lookahead<'a>>,
        format: InputFormat,
    },
}

impl InputFormat {
    /// Returns the format of a file that begins with `prefix`.
    pub(crate) fn detect(prefix: &[u8]) -> Self {
        let prefix = prefix.trim_ascii_start();
        let event_fields = ["data:", "event:", "id:", "retry:", ":"];
        match prefix {
            [b'{' | b'[' | b'"', ..] => Self::Json,
            _ if prefix.starts_with(b"HTTP/") => Self::Responses,
            _ if (event_fields.iter()).any(|field| prefix.starts_with(field.as_bytes())) => {
                Self::Events
            }
            _ => Self::Line,
        }
    }
}

impl<'a> Parts<'a> {
    pub(crate) fn new(file: impl Read + Send + 'a) -> Result<Self, InputError> {
        let mut input = Lookahead::with_bom_detection(file);
        let source = match InputFormat::detect(input.peek(FORMAT_DETECTION_BYTES)?) {
            InputFormat::Json => Source::Json {
                stream: Stream::new(input),
                in_array: false,
            },
            InputFormat::Line => Source::Lines {
                reader: BufReader::new(Box::new(input.into_reader())),
                line: 0,
            },
            format => Source::SinglePart {
                input: Some(input),
                format,
            },
        };
        Ok(Self {
            source: Some(source),
            is_first: true,
        })
    }
}

impl Iterator for Parts<'_> {
    type Item = Result<Part, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match self.source.as_mut()? {
            Source::Json { stream, in_array } => read_next_value(stream, in_array),
            Source::Lines { reader, line } => read_next_line(reader, line),
            Source::SinglePart { input, format } => input
                .take()
                .map(|input| read_single_part(input, *format))
                .transpose(),
        };
        if !matches!(next, Ok(Some(_))) {
            self.source = None;
        }
        let is_first = std::mem::take(&mut self.is_first);
        let empty = || is_first.then(|| Err(InputError::at_line(1, Malformed::NotX402)));
        next.transpose().or_else(empty)
    }
}

fn read_next_value(
    stream: &mut Stream<'_>,
    in_array: &mut bool,
) -> Result<Option<Part>, InputError> {
    *in_array = *in_array && stream.has_next(b']', false)?;
    while !*in_array && stream.consume_if(b'[')? {
        *in_array = stream.has_next(b']', true)?;
    }
    if !*in_array && stream.peek()?.is_none() {
        return Ok(None);
    }
    let (format, fragment) = (InputFormat::Json, stream.read_value(MAX_PART_BYTES)?);
    Ok(Some(Part { format, fragment }))
}

fn read_next_line(reader: &mut impl BufRead, line: &mut u64) -> Result<Option<Part>, InputError> {
    loop {
        let mut text = Vec::new();
        *line += 1;
        match reader
            .take(MAX_PART_BYTES as u64 + 1)
            .read_until(b'\n', &mut text)?
        {
            0 => return Ok(None),
            1..=MAX_PART_BYTES => {}
            _ => return Err(size_limit_error(*line, "a line", MAX_PART_BYTES)),
        }
        if str::from_utf8(&text).map_or(true, |text| response::may_contain_artifact(text.trim())) {
            let (format, line) = (InputFormat::Line, *line);
            return Ok(Some(Part {
                format,
                fragment: Fragment { line, text },
            }));
        }
    }
}

fn read_single_part(input: Lookahead<'_>, format: InputFormat) -> Result<Part, InputError> {
    let mut text = Vec::new();
    (input.into_reader().take(MAX_RESPONSE_BYTES as u64 + 1)).read_to_end(&mut text)?;
    if text.len() > MAX_RESPONSE_BYTES {
        return Err(size_limit_error(1, "a saved response", MAX_RESPONSE_BYTES));
    }
    Ok(Part {
        format,
        fragment: Fragment { line: 1, text },
    })
}

fn size_limit_error(line: u64, description: &str, limit: usize) -> InputError {
    InputError::at_line(
        line,
        Malformed::new(format!("{description} is over the limit of {limit} bytes")),
    )
}

impl Part {
    /// Returns the artifacts and terms in this part.
    pub(crate) fn parse(&self) -> Result<Message, InputError> {
        let (mut message, Fragment { line, text: bytes }) = (Message::default(), &self.fragment);
        let result = match (self.format, str::from_utf8(bytes)) {
            (InputFormat::Responses, _) => message.add_saved_responses(bytes.trim_ascii_start()),
            (InputFormat::Events, _) => message.add_saved_response(None, &[], Some(bytes)),
            (_, Err(_)) => Err(TextDecodeError.into()),
            (InputFormat::Json, Ok(_)) => {
                message.add_value(self.fragment.parse()?, &Artifact::default())
            }
            (InputFormat::Line, Ok(text)) => message.add_line(text.trim()),
        };
        result.map_err(|cause| InputError::at_line(*line, cause))?;
        Ok(message.or_placeholder())
    }
}
