//! Decides what each file's columns mean: the table to create from them, and where each one goes.

use ampdb_rows::DataType;
use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::convert::{Conversion, Destination};
use super::header::position;
use super::profile::{Shape, Votes};
use super::source::{FileColumn, Kind, Source};
use super::spelling::{DATE_ORDERS, DateOrder, MARKS, Mark};
use super::{Args, Reading};
use crate::connect::identifier;

/// A table's columns.
pub struct Columns {
    pub names: Vec<String>,
    pub types: Vec<DataType>,
    /// NOT NULL.
    pub required: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Spelt {
    AsNumber,
    AsDate,
}

fn spelt(data_type: DataType) -> Option<Spelt> {
    match data_type {
        DataType::Date | DataType::Timestamp(_) | DataType::TimestampTz(_) => Some(Spelt::AsDate),
        _ => data_type.is_number().then_some(Spelt::AsNumber),
    }
}

/// Reads as much of a file as it takes to learn how it spells the table's numbers and dates.
pub fn survey_for(
    table: &Columns,
    source: &mut Source,
    reading: &Reading,
    progress: &ProgressBar,
) -> Result<()> {
    let kind = |name: &str| spelt(table.types[position(&table.names, name)?]);
    let is_settled = |column: &FileColumn| {
        let votes = match kind(&column.name) {
            Some(Spelt::AsNumber) if reading.decimal.is_none() => &column.profile.marks,
            Some(Spelt::AsDate) if reading.dates.is_none() => &column.profile.orders,
            _ => return true,
        };
        votes.ambiguous.is_none() || votes.winner().is_some()
    };
    // Any line of JSON may have a new key. Once the table's have all been seen, another can only be an error.
    let is_json = matches!(source.kind, Kind::Json);
    let has_all = |columns: &[FileColumn]| !reading.ignore_extra && columns.len() >= table.names.len();
    let is_enough = |columns: &[FileColumn]| columns.iter().all(is_settled) && (!is_json || has_all(columns));
    source.survey(true, |name| kind(name).is_some(), is_enough, progress)
}

/// How one file spells things, where its own values or the options say.
struct Spelling<'a> {
    reading: &'a Reading,
    /// What the file's numeric columns agree on.
    file_mark: Option<Mark>,
    /// Files that have decimal commas are nearly always delimited by semicolons.
    semicolons: bool,
}

impl<'a> Spelling<'a> {
    fn of(source: &Source, reading: &'a Reading, is_number: impl Fn(&FileColumn) -> bool) -> Spelling<'a> {
        let mut votes = Votes::default();
        source
            .columns
            .iter()
            .filter(|column| is_number(column))
            .for_each(|column| votes.merge(&column.profile.marks));
        let agreed = votes.winner().filter(|way| votes.only[1 - way] == 0).map(|way| MARKS[way]);
        match &source.kind {
            Kind::Delimited(layout) => {
                Spelling { reading, file_mark: agreed, semicolons: layout.dialect.delimiter == b';' }
            }
            _ => Spelling { reading, file_mark: Some(Mark::Point), semicolons: false },
        }
    }

    fn mark(&self, column: &FileColumn) -> Result<Option<Mark>> {
        let votes = &column.profile.marks;
        let mark = self.reading.decimal.or(votes.winner().map(|way| MARKS[way])).or(self.file_mark);
        match &votes.ambiguous {
            Some(value) if mark.is_none() && (self.semicolons || value.contains(',')) => bail!(
                "column {}: {value} could have thousands or a fraction, and no value shows which; \
                 give --decimal point or --decimal comma",
                column.name
            ),
            _ => Ok(mark),
        }
    }

    fn order(&self, column: &FileColumn) -> Result<Option<DateOrder>> {
        let votes = &column.profile.orders;
        let order = self.reading.dates.or(votes.winner().map(|way| DATE_ORDERS[way]));
        match &votes.ambiguous {
            Some(value) if order.is_none() => bail!(
                "column {}: every date, such as {value}, could be day first or month first; \
                 give --dates day-first or --dates month-first",
                column.name
            ),
            _ => Ok(order),
        }
    }

    fn shape(&self, column: &FileColumn) -> Result<Shape> {
        let shapes = column.profile.shapes;
        let way = match shapes.iter().find_map(|shape| spelt(shape.data_type())) {
            Some(Spelt::AsNumber) => self.mark(column)?.map(|mark| mark as usize),
            Some(Spelt::AsDate) => self.order(column)?.map(|order| order as usize),
            None => None,
        };
        Ok(shapes[way.unwrap_or(0)])
    }
}

/// The CREATE TABLE for the columns of all the files, which have been surveyed to their ends.
pub fn create_statement(sources: &mut [Source], args: &Args) -> Result<String> {
    let (mut names, mut shapes) = (Vec::<String>::new(), Vec::<Shape>::new());
    let given =
        |name: &str| args.types.iter().find(|(column, _)| column.to_lowercase() == name.to_lowercase());
    for source in sources {
        for (number, column) in (1..).zip(&mut source.columns) {
            if column.name.is_empty() && column.profile.shapes[0] != Shape::Empty {
                column.name = format!("column{number}");
            }
        }
        let is_number =
            |column: &FileColumn| column.profile.shapes.iter().any(|s| matches!(s, Shape::Number(_)));
        let (spelling, earlier) = (Spelling::of(source, &args.reading, is_number), names.len());
        for column in source.columns.iter().filter(|column| !column.name.is_empty()) {
            let shape = if given(&column.name).is_some() { Ok(Shape::Text) } else { spelling.shape(column) };
            let shape = shape.with_context(|| source.name.clone())?;
            if let Some(value) = column.profile.odd_one_out().filter(|_| given(&column.name).is_none()) {
                let (name, fix) = (&column.name, "--null or --type can change that");
                source
                    .notes
                    .push(format!("column {name} is TEXT because of values such as '{value}'; {fix}"));
            }
            if let Some(index) = position(&names[..earlier], &column.name) {
                shapes[index] = shapes[index].merge(shape);
            } else {
                let repeated = names.iter().any(|name| name.to_lowercase() == column.name.to_lowercase());
                ensure!(!repeated, "{}: two columns are named {}", source.name, column.name);
                names.push(column.name.clone());
                shapes.push(shape);
            }
        }
    }
    let find = |name: &String, option: &str| {
        let found = position(&names, name).map(|index| identifier(&names[index]));
        found.with_context(|| format!("{option} names {name}, but the columns are {}", names.join(", ")))
    };
    args.types.iter().try_for_each(|(name, _)| find(name, "--type").map(drop))?;
    let define = |(name, shape): (&String, &Shape)| {
        let data_type = given(name).map_or(shape.data_type().to_string(), |(_, data_type)| data_type.clone());
        format!("  {} {data_type}", identifier(name))
    };
    let columns: Vec<String> = names.iter().zip(&shapes).map(define).collect();
    let key =
        args.primary_index.iter().map(|name| find(name, "--primary-index")).collect::<Result<Vec<_>>>()?;
    let index = match (key.is_empty(), args.unique) {
        (true, _) => "NO PRIMARY INDEX".into(),
        (false, unique) => {
            format!("{}PRIMARY INDEX ({})", if unique { "UNIQUE " } else { "" }, key.join(", "))
        }
    };
    Ok(format!("CREATE MULTISET TABLE {} (\n{}\n) {index}", args.table.sql(), columns.join(",\n")))
}

pub fn destinations(table: &Columns, source: &mut Source, reading: &Reading) -> Result<Vec<Destination>> {
    let index_of = |column: &FileColumn| position(&table.names, &column.name);
    let is_number =
        |column: &FileColumn| index_of(column).and_then(|i| spelt(table.types[i])) == Some(Spelt::AsNumber);
    let spelling = Spelling::of(source, reading, is_number);
    let (mut destinations, mut filled, mut notes) = (Vec::new(), vec![false; table.names.len()], Vec::new());
    for column in &source.columns {
        let Some(index) = index_of(column) else {
            ensure!(
                reading.ignore_extra || column.name.is_empty(),
                "the table has no column {}; --ignore-extra leaves it out",
                column.name
            );
            let is_checked = !reading.ignore_extra && !matches!(source.kind, Kind::Columnar(_));
            ensure!(is_checked || reading.ignore_extra, "a column has no name; --ignore-extra leaves it out");
            destinations.push(if is_checked { Destination::Empty } else { Destination::Ignored });
            continue;
        };
        let (name, data_type) = (table.names[index].clone(), table.types[index]);
        ensure!(!std::mem::replace(&mut filled[index], true), "two of its columns are named {name}");
        let (mark, order) = match spelt(data_type) {
            Some(Spelt::AsNumber) => (spelling.mark(column)?, None),
            Some(Spelt::AsDate) => (None, spelling.order(column)?),
            None => (None, None),
        };
        if column.profile.marks.only[1] > 0 && mark == Some(Mark::Comma) && reading.decimal.is_none() {
            notes.push(format!("column {name} has decimal commas"));
        }
        if let Some(order) = order.filter(|_| reading.dates.is_none()) {
            notes.push(format!("column {name} has the {} first", ["day", "month"][order as usize]));
        }
        let trusts_point = mark.map_or(!spelling.semicolons, |mark| mark == Mark::Point);
        let required = table.required[index];
        destinations.push(Destination::Column(Conversion {
            name,
            data_type,
            required,
            mark,
            order,
            trusts_point,
        }));
    }
    ensure!(filled.contains(&true), "it has none of the columns {}", table.names.join(", "));
    let missing: Vec<&str> =
        table.names.iter().zip(filled).filter(|(_, filled)| !filled).map(|(name, _)| &**name).collect();
    notes.extend(
        (!missing.is_empty())
            .then(|| format!("columns that it lacks get their defaults: {}", missing.join(", "))),
    );
    source.notes.extend(notes);
    Ok(destinations)
}
