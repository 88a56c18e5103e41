//! SELECT, INSERT, UPDATE, DELETE and MERGE, in the standard forms and Teradata's.

use ampdb_rows::Name;
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, SelectItem, TableFactor, TableWithJoins, Value, With,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::statement::{Assignment, Change, Insert, InsertSource, Merge, MergeAction, OnConflict, Statement};
use super::words::Words;
use super::{Parse, name, refuse};
use crate::compose;

const INSERT: [&str; 2] = ["INSERT", "INS"];
const UPDATE: [&str; 2] = ["UPDATE", "UPD"];
const DELETE: [&str; 2] = ["DELETE", "DEL"];

pub(super) fn statement(parser: &mut Parser) -> Parse<Option<Statement>> {
    let with = common_tables(parser)?;
    Ok(Some(if parser.at_any(&["SELECT", "(", "VALUES"]) {
        let mut query = parser.parse_query()?;
        query.with = with;
        Statement::Select(query)
    } else if parser.eat_any(&INSERT) {
        Statement::Insert(insert(parser, with)?)
    } else if parser.eat_any(&UPDATE) {
        let update = update(parser, with)?;
        if parser.eat_any(&["ELSE INSERT", "ELSE INS"]) {
            Statement::Upsert(update, insert(parser, None)?)
        } else {
            Statement::Change(update)
        }
    } else if !parser.at_offset(1, "DATABASE") && parser.eat_any(&DELETE) {
        Statement::Change(delete(parser, with)?)
    } else if parser.eat("MERGE") {
        Statement::Merge(merge(parser, with)?)
    } else if with.is_some() {
        return parser.fail("SELECT, INSERT, UPDATE, DELETE or MERGE");
    } else if parser.eat("TRUNCATE") {
        parser.eat("TABLE");
        let tables = parser.list(Words::object)?;
        if parser.eat("RESTART IDENTITY") {
            return refuse("RESTART IDENTITY");
        }
        parser.eat("CONTINUE IDENTITY");
        parser.eat_any(&["CASCADE", "RESTRICT"]);
        Statement::Truncate(tables)
    } else {
        return Ok(None);
    }))
}

fn common_tables(parser: &mut Parser) -> Parse<Option<With>> {
    parser.after("WITH", |parser| {
        let with_token = parser.get_current_token().clone().into();
        let recursive = parser.eat("RECURSIVE");
        Ok(With { with_token, recursive, cte_tables: parser.parse_comma_separated(Parser::parse_cte)? })
    })
}

/// Whether `(a, b)` comes next and is followed by the rows. Teradata's `INS t (1, 2)` has no VALUES.
fn at_column_list(parser: &Parser) -> bool {
    let start = parser.get_current_index() + 1;
    let token = |offset| &parser.token_at(start + offset).token;
    let mut end = 0;
    while *token(end) == if end == 0 { Token::LParen } else { Token::Comma }
        && matches!(token(end + 1), Token::Word(_))
    {
        end += 2;
    }
    end > 0 && [") VALUES", ") SELECT", ") WITH", ") ("].iter().any(|rows| parser.at_offset(end, rows))
}

fn insert(parser: &mut Parser, with: Option<With>) -> Parse<Box<Insert>> {
    parser.eat("INTO");
    let table = parser.object()?;
    let alias = parser.after("AS", Words::name)?;
    let columns = if at_column_list(parser) { parser.names()? } else { Vec::new() };
    let mut source = if parser.eat("DEFAULT VALUES") {
        InsertSource::Values(vec![Vec::new()])
    } else if parser.at_any(&["SELECT", "WITH", "( SELECT", "( WITH", "( VALUES", "( ( SELECT"]) {
        InsertSource::Query(parser.parse_query()?)
    } else {
        if !parser.at("(") {
            parser.need("VALUES")?;
        }
        InsertSource::Values(parser.list(tuple)?)
    };
    if with.is_some() {
        let query = match source {
            InsertSource::Query(query) if query.with.is_none() => *query,
            InsertSource::Query(query) => compose::nested(query),
            InsertSource::Values(tuples) => compose::values(tuples),
        };
        source = InsertSource::Query(Box::new(datafusion::sql::sqlparser::ast::Query { with, ..query }));
    }
    let on_conflict = parser.after("ON CONFLICT", on_conflict)?;
    Ok(Box::new(Insert { table, alias, columns, source, on_conflict, returning: returning(parser)? }))
}

/// Teradata reads a value that is left out as NULL.
fn tuple(parser: &mut Parser) -> Parse<Vec<Expr>> {
    let value = |parser: &mut Parser| {
        if parser.at_any(&[",", ")"]) { Ok(Expr::value(Value::Null)) } else { parser.expr() }
    };
    if parser.at("( )") {
        return parser.fail("a list of values");
    }
    parser.enclosed(|parser| parser.list(value))
}

fn on_conflict(parser: &mut Parser) -> Parse<OnConflict> {
    let constraint = parser.after("ON CONSTRAINT", Words::name)?;
    let key = parser.optional_names()?;
    if parser.eat("DO NOTHING") {
        return Ok(OnConflict { key, constraint, assignments: Vec::new(), condition: None });
    }
    parser.need("DO UPDATE")?;
    let assignments = assignments(parser)?;
    Ok(OnConflict { key, constraint, assignments, condition: parser.after("WHERE", Words::expr)? })
}

fn returning(parser: &mut Parser) -> Parse<Vec<SelectItem>> {
    Ok(parser.after("RETURNING", |parser| Ok(parser.parse_projection()?))?.unwrap_or_default())
}

fn assignments(parser: &mut Parser) -> Parse<Vec<Assignment>> {
    parser.need("SET")?;
    let groups = parser.list(|parser| {
        if parser.at("(") {
            let columns = parser.names()?;
            parser.need("=")?;
            parser.eat("ROW");
            if parser.at("( SELECT") {
                return refuse("assigning several columns from one subquery");
            }
            let values = tuple(parser)?;
            if values.len() != columns.len() {
                return parser.fail("as many values as columns");
            }
            return Ok(columns.into_iter().zip(values).collect());
        }
        let column = last_part(&parser.object()?);
        parser.need("=")?;
        Ok(vec![(column, parser.expr()?)])
    })?;
    Ok(groups.into_iter().flatten().collect())
}

fn last_part(object: &ObjectName) -> Name {
    name(object.0.last().and_then(|part| part.as_ident()).expect("a name has parts"))
}

/// The table that a FROM item names, and what expressions call it.
fn named_table(factor: &TableFactor) -> Option<(ObjectName, Name)> {
    let TableFactor::Table { name: table, alias, args: None, .. } = factor else { return None };
    Some((table.clone(), alias.as_ref().map_or_else(|| last_part(table), |alias| name(&alias.name))))
}

fn target(parser: &mut Parser) -> Parse<(TableFactor, ObjectName, Name)> {
    parser.eat("ONLY");
    let table = parser.object()?;
    let mut factor = compose::table(table);
    if let TableFactor::Table { alias, .. } = &mut factor {
        *alias = parser.maybe_parse_table_alias()?;
    }
    let (table, alias) = named_table(&factor).expect("it was built as a table");
    Ok((factor, table, alias))
}

fn tables(parser: &mut Parser) -> Parse<Vec<TableWithJoins>> {
    Ok(parser.parse_comma_separated(Parser::parse_table_and_joins)?)
}

/// The target, and Teradata's FROM clause after it, which may name the target again.
fn change(parser: &mut Parser, with: Option<With>) -> Parse<Box<Change>> {
    let (relation, mut table, alias) = target(parser)?;
    let mut from = parser.after("FROM", tables)?.unwrap_or_default();
    let factors =
        from.iter().flat_map(|item| item.joins.iter().map(|join| &join.relation).chain([&item.relation]));
    let qualified = table.0.len() > 1;
    let same = |found: &ObjectName| !qualified || found.to_string().eq_ignore_ascii_case(&table.to_string());
    let again = factors.filter_map(named_table).find(|(found, called)| *called == alias && same(found));
    match again {
        Some((found, _)) => table = found,
        None => from.insert(0, TableWithJoins { relation, joins: Vec::new() }),
    }
    Ok(Box::new(Change {
        with,
        table,
        alias,
        from,
        assignments: None,
        condition: None,
        returning: Vec::new(),
    }))
}

fn finish_change(parser: &mut Parser, mut change: Box<Change>) -> Parse<Box<Change>> {
    if parser.at("WHERE CURRENT OF") {
        return refuse("WHERE CURRENT OF");
    }
    change.condition = parser.after("WHERE", Words::expr)?;
    if change.condition.is_none() {
        parser.eat("ALL");
    }
    change.returning = returning(parser)?;
    Ok(change)
}

fn update(parser: &mut Parser, with: Option<With>) -> Parse<Box<Change>> {
    let mut update = change(parser, with)?;
    update.assignments = Some(assignments(parser)?);
    update.from.extend(parser.after("FROM", tables)?.unwrap_or_default());
    finish_change(parser, update)
}

fn delete(parser: &mut Parser, with: Option<With>) -> Parse<Box<Change>> {
    parser.eat("FROM");
    let mut delete = change(parser, with)?;
    if parser.eat_any(&["USING", ","]) {
        delete.from.extend(tables(parser)?);
    }
    finish_change(parser, delete)
}

fn merge(parser: &mut Parser, with: Option<With>) -> Parse<Box<Merge>> {
    parser.eat("INTO");
    let (target, table, alias) = target(parser)?;
    parser.need("USING")?;
    let source = if parser.eat("VALUES") {
        let subquery = Box::new(compose::values(vec![tuple(parser)?]));
        TableFactor::Derived {
            lateral: false,
            subquery,
            alias: parser.maybe_parse_table_alias()?,
            sample: None,
        }
    } else {
        parser.parse_table_factor()?
    };
    parser.need("ON")?;
    let on = parser.expr()?;
    let mut clauses = Vec::new();
    while let Some(matched) = parser.choose(&[("WHEN MATCHED", true), ("WHEN NOT MATCHED", false)]) {
        if parser.at("BY SOURCE") {
            return refuse("WHEN NOT MATCHED BY SOURCE");
        }
        parser.eat("BY TARGET");
        let condition = parser.after("AND", Words::expr)?;
        parser.need("THEN")?;
        clauses.push((condition, merge_action(parser, matched)?));
    }
    if clauses.is_empty() {
        return parser.fail("WHEN MATCHED or WHEN NOT MATCHED");
    }
    if parser.at("RETURNING") {
        return refuse("RETURNING with MERGE");
    }
    Ok(Box::new(Merge { with, table, alias, target, source, on, clauses }))
}

fn merge_action(parser: &mut Parser, matched: bool) -> Parse<MergeAction> {
    if parser.eat("DO NOTHING") {
        Ok(MergeAction::Nothing { matched })
    } else if matched && parser.eat_any(&UPDATE) {
        Ok(MergeAction::Update(assignments(parser)?))
    } else if matched && parser.eat_any(&DELETE) {
        Ok(MergeAction::Delete)
    } else if !matched && parser.eat_any(&INSERT) {
        let columns = if at_column_list(parser) { parser.names()? } else { Vec::new() };
        parser.eat("VALUES");
        Ok(MergeAction::Insert { columns, values: tuple(parser)? })
    } else {
        parser.fail(if matched { "UPDATE or DELETE" } else { "INSERT" })
    }
}
