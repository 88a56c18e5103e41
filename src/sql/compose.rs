//! Builds the syntax trees, and the SQL text, that other statements are defined by.

use std::sync::LazyLock;

use ampdb_rows::{Name, TableName};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CaseWhen, Expr, Ident, ObjectName, Parens, Query, SelectItem, SetExpr, TableFactor,
    TableWithJoins, Values, helpers::attached_token::AttachedToken,
};
use datafusion::sql::sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_TABLE_ALIAS};

use crate::{parser, schema};

/// sqlparser's nodes have many fields and no defaults, so new ones start as copies of this.
static PLAIN: LazyLock<Query> = LazyLock::new(|| parser::query("SELECT 1 FROM t").expect("it parses"));

fn plain_select() -> Box<ast::Select> {
    let SetExpr::Select(select) = &*PLAIN.body else { unreachable!("it is a SELECT") };
    select.clone()
}

pub(crate) fn query(body: SetExpr) -> Query {
    Query { body: Box::new(body), ..PLAIN.clone() }
}

pub(crate) fn select(
    projection: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    selection: Option<Expr>,
) -> Query {
    query(SetExpr::Select(Box::new(ast::Select { projection, from, selection, ..*plain_select() })))
}

/// Gives each expression a name of its own, so that two may be the same.
pub(crate) fn items(expressions: Vec<Expr>) -> Vec<SelectItem> {
    let item = |(n, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', format!("#{n}")) };
    expressions.into_iter().enumerate().map(item).collect()
}

pub(crate) fn nested(inner: Box<Query>) -> Query {
    query(SetExpr::Query(inner))
}

pub(crate) fn values(tuples: Vec<Vec<Expr>>) -> Query {
    let row = |content| Parens {
        opening_token: AttachedToken::empty(),
        content,
        closing_token: AttachedToken::empty(),
    };
    let rows = tuples.into_iter().map(row).collect();
    query(SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows }))
}

pub(crate) fn table(table: ObjectName) -> TableFactor {
    let mut factor = plain_select().from.remove(0).relation;
    if let TableFactor::Table { name, .. } = &mut factor {
        *name = table;
    }
    factor
}

pub(crate) fn from(name: ObjectName) -> Vec<TableWithJoins> {
    vec![TableWithJoins { relation: table(name), joins: Vec::new() }]
}

/// `SELECT * FROM table`
pub(crate) fn all_of(table: ObjectName) -> Query {
    select(vec![SelectItem::Wildcard(Default::default())], from(table), None)
}

/// `SELECT columns FROM (subquery)`
pub(crate) fn columns_of(columns: &[Name], subquery: Box<Query>) -> Query {
    let relation = TableFactor::Derived { lateral: false, subquery, alias: None, sample: None };
    let items = columns.iter().map(|column| SelectItem::UnnamedExpr(name(column))).collect();
    select(items, vec![TableWithJoins { relation, joins: Vec::new() }], None)
}

pub(crate) fn identifier(name: &Name) -> Ident {
    Ident::with_quote('"', name.as_str())
}

pub(crate) fn name(name: &Name) -> Expr {
    Expr::Identifier(identifier(name))
}

pub(crate) fn column(table: &Name, column: &Name) -> Expr {
    Expr::CompoundIdentifier(vec![identifier(table), identifier(column)])
}

pub(crate) fn number(number: usize) -> Expr {
    Expr::value(ast::Value::Number(number.to_string(), false))
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn case(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: branches.into_iter().map(|(condition, result)| CaseWhen { condition, result }).collect(),
        else_result: None,
    }
}

/// A name as SQL text, in quotes where it could be read as anything else.
pub(crate) fn quoted(name: &Name) -> String {
    const SPECIAL: &str = "ALL ARRAY CASE CAST CHECK CONSTRAINT DEFAULT EXISTS FALSE FOREIGN IF INTERVAL LIKE \
        LOCALTIME LOCALTIMESTAMP NOT NULL PRIMARY SEL SESSION_USER TABLE TRIM TRUE UNIQUE USER";
    let (text, capitals) = (name.as_str(), name.as_str().to_ascii_uppercase());
    let keyword = ALL_KEYWORDS.binary_search(&&capitals[..]).map(|at| ALL_KEYWORDS_INDEX[at]);
    let plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !SPECIAL.split(' ').any(|word| word == capitals)
        && !(keyword.is_ok() && capitals.starts_with("CURRENT_"))
        && !keyword.is_ok_and(|keyword| RESERVED_FOR_TABLE_ALIAS.contains(&keyword));
    if plain { text.into() } else { format!("\"{}\"", text.replace('"', "\"\"")) }
}

pub(crate) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// An expression as SQL text. sqlparser's own printing takes two quotes in a string for one that is escaped.
pub(crate) fn sql(expr: &Expr) -> String {
    let mut expr = expr.clone();
    let _ = ast::visit_expressions_mut(&mut expr, |part| {
        match part {
            Expr::Value(literal) if let ast::Value::SingleQuotedString(text) = &literal.value => {
                *part = Expr::Identifier(Ident::new(string(text)));
            }
            Expr::Identifier(name) if name.quote_style.is_some() => {
                *name = Ident::new(format!("\"{}\"", name.value.replace('"', "\"\"")));
            }
            // Two minus signs side by side would begin a comment.
            Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }
                if matches!(**expr, Expr::UnaryOp { op: ast::UnaryOperator::Minus, .. }) =>
            {
                **expr = Expr::Nested(expr.clone());
            }
            _ => {}
        }
        std::ops::ControlFlow::<()>::Continue(())
    });
    expr.to_string()
}

pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

/// A name that resolves to the table. A volatile one is reached only by its bare name.
pub(crate) fn object(name: &TableName) -> ObjectName {
    let database = Some(&name.database).filter(|database| !schema::is_hidden(database));
    ObjectName::from(database.into_iter().chain([&name.table]).map(identifier).collect::<Vec<_>>())
}
