//! Any bytes as a client's messages. A value that is accepted must come back from both of its forms.

use ampdb_rows::{DataType as T, Rounding, Row, text};

use super::frontend::{self, Bind, Execute, Parse, Reader, Startup, Target, tag};
use super::scram::{Exchange, Verifier};
use super::{arrays, binary};

pub const TYPES: [T; 20] = [
    T::Text,
    T::Boolean,
    T::ByteInt,
    T::SmallInt,
    T::Integer,
    T::BigInt,
    T::Real,
    T::Float,
    T::Decimal { precision: 9, scale: 2 },
    T::Decimal { precision: 38, scale: 0 },
    T::Decimal { precision: 38, scale: 38 },
    T::Char(3),
    T::Varchar(40),
    T::Byte(2),
    T::Varbyte(9),
    T::Date,
    T::Time(3),
    T::Timestamp(0),
    T::Timestamp(6),
    T::TimestampTz(6),
];

/// The first byte is a message's tag, and the rest its body.
pub fn fuzz_protocol(bytes: &[u8]) {
    let Some((&tag, body)) = bytes.split_first() else { return };
    match tag {
        tag::QUERY => drop(frontend::query(body)),
        tag::PARSE => drop(Parse::decode(body)),
        tag::BIND => Bind::decode(body).into_iter().for_each(bind),
        tag::DESCRIBE => drop(Target::decode(body)),
        tag::EXECUTE => drop(Execute::decode(body)),
        tag::PASSWORD => log_in(Reader(body)),
        _ => drop(Startup::decode(body)),
    }
}

fn bind(mut bind: Bind<'_>) {
    drop(bind.result_formats.for_values(2));
    for index in 0..bind.value_count {
        let Some(bytes) = bind.values.value().expect("the message was checked") else { continue };
        drop(arrays::read(bytes));
        for to in TYPES {
            let Some(value) = read(bytes, bind.value_formats.is_binary(index), to) else { continue };
            let (mut as_text, mut as_binary) = (Vec::new(), Vec::new());
            text::write(value.get(0), to, &mut as_text);
            binary::write(value.get(0), to, &mut as_binary);
            // NaNs differ in their bits, so the texts are compared.
            let shown = |row: Option<Row>| row.map(|row| text::show(row.get(0), to));
            assert_eq!(shown(read(&as_text, false, to)), shown(Some(value.clone())), "{to}");
            assert_eq!(shown(read(&as_binary, true, to)), shown(Some(value)), "{to}");
        }
    }
}

fn read(bytes: &[u8], in_binary: bool, to: T) -> Option<Row> {
    let read = if in_binary { binary::read } else { text::parse };
    Some([read(bytes, to, Rounding::Nearest, &mut Vec::new()).ok()?].into_iter().collect())
}

fn log_in(mut messages: Reader<'_>) {
    if let Ok(first) = messages.string()
        && let Ok((exchange, _)) =
            Exchange::start(Verifier::decoy(b"secret", "nobody"), first.as_bytes(), "n")
    {
        assert_eq!(exchange.finish(messages.0).unwrap_or(None), None);
    }
}
