//! Messages to the client, appended to its output buffer.

use std::fmt::Display;
use std::io::Write;

use ampdb_rows::{Error, postgres};
use ampdb_sql::{ResultColumn, Status};

use super::Formats;

pub const PARSE_COMPLETE: &[u8] = b"1\0\0\0\x04";
pub const BIND_COMPLETE: &[u8] = b"2\0\0\0\x04";
pub const CLOSE_COMPLETE: &[u8] = b"3\0\0\0\x04";
pub const COPY_DONE: &[u8] = b"c\0\0\0\x04";
pub const EMPTY_QUERY: &[u8] = b"I\0\0\0\x04";
pub const NO_DATA: &[u8] = b"n\0\0\0\x04";
pub const PORTAL_SUSPENDED: &[u8] = b"s\0\0\0\x04";

/// A tag, a length, and whatever `body` appends.
#[inline]
pub fn message(out: &mut Vec<u8>, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len() - 4;
    body(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// A zero byte would end the string early, and let the rest pass for further fields.
fn string(out: &mut Vec<u8>, text: impl Display) {
    let start = out.len();
    write!(out, "{text}").expect("a Vec takes any write");
    out[start..].iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'?');
    out.push(0);
}

pub enum Authentication {
    Ok = 0,
    Sasl = 10,
    SaslContinue = 11,
    SaslFinal = 12,
}

pub fn authentication(out: &mut Vec<u8>, step: Authentication, data: &str) {
    message(out, b'R', |out| {
        out.extend((step as u32).to_be_bytes());
        out.extend(data.as_bytes());
    });
}

/// Tells a newer client to speak 3.0, and which of its protocol options are unknown.
pub fn negotiate_version(out: &mut Vec<u8>, unknown_options: &[&str]) {
    message(out, b'v', |out| {
        out.extend((3u32 << 16).to_be_bytes());
        out.extend((unknown_options.len() as u32).to_be_bytes());
        unknown_options.iter().for_each(|option| string(out, option));
    });
}

pub fn key_data(out: &mut Vec<u8>, session: u32, secret: u32) {
    message(out, b'K', |out| out.extend([session, secret].map(u32::to_be_bytes).as_flattened()));
}

pub fn parameter_status(out: &mut Vec<u8>, name: &str, value: &str) {
    message(out, b'S', |out| [name, value].into_iter().for_each(|text| string(out, text)));
}

pub fn ready_for_query(out: &mut Vec<u8>, status: Status) {
    let status = match status {
        Status::Idle => b'I',
        Status::InTransaction => b'T',
        Status::Failed => b'E',
    };
    message(out, b'Z', |out| out.push(status));
}

pub fn command_complete(out: &mut Vec<u8>, tag: impl Display) {
    message(out, b'C', |out| string(out, tag));
}

pub fn parameter_description(out: &mut Vec<u8>, oids: &[u32]) {
    message(out, b't', |out| {
        out.extend((oids.len() as u16).to_be_bytes());
        out.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
    });
}

pub fn row_description(out: &mut Vec<u8>, columns: &[ResultColumn], formats: &Formats) {
    message(out, b'T', |out| {
        out.extend((columns.len() as u16).to_be_bytes());
        for (index, column) in columns.iter().enumerate() {
            let pg_type = postgres::Type::of(column.data_type);
            string(out, &column.name);
            out.extend([0; 6]); // The table and column that it comes from: not told.
            out.extend(column.composite.map_or(pg_type.oid, |composite| composite.oid()).to_be_bytes());
            out.extend(pg_type.size.to_be_bytes());
            out.extend(postgres::modifier(column.data_type).to_be_bytes());
            out.extend([0, formats.is_binary(index).into()]);
        }
    });
}

pub enum CopyDirection {
    In = b'G' as isize,
    Out = b'H' as isize,
}

pub fn copy_response(out: &mut Vec<u8>, direction: CopyDirection, binary: bool, columns: usize) {
    message(out, direction as u8, |out| {
        out.push(binary.into());
        out.extend((columns as u16).to_be_bytes());
        (0..columns).for_each(|_| out.extend([0, binary.into()]));
    });
}

fn report(out: &mut Vec<u8>, tag: u8, severity: &str, fields: &[(u8, Option<&str>)]) {
    message(out, tag, |out| {
        for (code, text) in [(b'S', Some(severity)), (b'V', Some(severity))].iter().chain(fields) {
            if let Some(text) = text {
                out.push(*code);
                string(out, text);
            }
        }
        out.push(0);
    });
}

pub fn notice(out: &mut Vec<u8>, text: &str) {
    report(out, b'N', "NOTICE", &[(b'C', Some("00000")), (b'M', Some(text))]);
}

pub fn error(out: &mut Vec<u8>, error: &Error, fatal: bool) {
    let message = error.to_string();
    let fields = [(b'C', Some(error.sqlstate())), (b'M', Some(message.as_str())), (b'H', error.hint())];
    report(out, b'E', if fatal { "FATAL" } else { "ERROR" }, &fields);
}
