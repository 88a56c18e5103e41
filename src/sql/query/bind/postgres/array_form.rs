//! PostgreSQL's text form of an array.

use ampdb_rows::{Code, Error};

/// Also reads a vector. `None` is NULL.
pub fn array_elements(array: &str) -> ampdb_rows::Result<Vec<Option<String>>> {
    elements_up_to(usize::MAX, array)
}

pub(super) fn elements_up_to(most: usize, array: &str) -> ampdb_rows::Result<Vec<Option<String>>> {
    let too_many = || Error::new(Code::Limit, format!("this array can have at most {most} elements"));
    let malformed = || Error::new(Code::BadValue, format!("'{array:.60}' is not an array of one dimension"));
    let Some(inside) = array.trim().strip_prefix('{') else {
        let number = |word: &str| word.parse::<i32>().map(|_| Some(word.into())).map_err(|_| malformed());
        let mut words = array.split_whitespace();
        let numbers: Result<_, _> = words.by_ref().take(most).map(number).collect();
        return if words.next().is_some() && numbers.is_ok() { Err(too_many()) } else { numbers };
    };
    let inside = inside.strip_suffix('}').ok_or_else(malformed)?.trim();
    let (mut elements, mut characters) = (Vec::new(), inside.chars());
    let mut more = !inside.is_empty();
    while more {
        if elements.len() == most {
            return Err(too_many());
        }
        // Blanks count only up to the last quoted or escaped character.
        let (mut element, mut quoted, mut literal) = (String::new(), false, None);
        more = loop {
            match characters.next() {
                Some('"') => (quoted, literal) = (!quoted, Some(element.len())),
                Some('\\') => {
                    element.push(characters.next().ok_or_else(malformed)?);
                    literal = Some(element.len());
                }
                Some(character) if quoted => element.push(character),
                Some(',') => break true,
                Some('{' | '}') => return Err(malformed()),
                Some(blank) if blank.is_whitespace() && element.is_empty() => {}
                Some(character) => element.push(character),
                None if quoted => return Err(malformed()),
                None => break false,
            }
        };
        element.truncate(element.trim_end().len().max(literal.unwrap_or(0)));
        elements
            .push(Some(element).filter(|element| literal.is_some() || !element.eq_ignore_ascii_case("NULL")));
    }
    Ok(elements)
}

pub fn array_text(elements: impl IntoIterator<Item = Option<String>>) -> String {
    format!("{{{}}}", elements.into_iter().map(element_text).collect::<Vec<_>>().join(","))
}

pub(super) fn element_text(element: Option<String>) -> String {
    let special = |character: char| character.is_whitespace() || "{},\"\\".contains(character);
    match element {
        None => "NULL".into(),
        Some(text) if text.is_empty() || text.eq_ignore_ascii_case("NULL") || text.contains(special) => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        Some(text) => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_come_back_as_they_went_in() {
        let elements = ["a", "", " b ", "NULL", "c,\"d\\", "{}"].map(|text| Some(text.to_owned()));
        let elements = [&elements[..], &[None]].concat();
        assert_eq!(array_elements(&array_text(elements.clone())).unwrap(), elements);
        assert_eq!(array_elements(" { a b , null } ").unwrap(), [Some("a b".into()), None]);
        assert!(["{a", "{{1}}", "{\"a}", "a"].iter().all(|text| array_elements(text).is_err()));
    }
}
