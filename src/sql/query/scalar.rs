//! One expression over a table's row, for checks, defaults and single-row changes.

use std::sync::Arc;

use ampdb_rows::{DataType, Name, Row, Table};
use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::{Field, Schema},
};
use datafusion::{
    common::{DFSchema, DFSchemaRef},
    logical_expr::Expr,
    sql::sqlparser::ast,
};

use super::{
    PlanContext,
    bind::{Binder, Type, has_subquery, refuse_aggregates, refuse_redraws},
    compile::{Bindings, Compiled, batch_of, evaluate, simplify_over},
    error::{Result, unsupported},
    logical::contains,
};

#[derive(Clone)]
pub struct Scalar {
    expr: Expr,
    /// Present if the expression has no placeholder.
    compiled: Option<Compiled>,
    schema: DFSchemaRef,
    params: Vec<DataType>,
    data_type: DataType,
}

/// `params` holds the parameters' types, and gains those that are inferred. `target` is the type of the
/// column that the value is meant for, which a bare parameter or NULL takes.
pub fn scalar(
    written: &ast::Expr,
    table: Option<(&Table, &Name)>,
    context: &PlanContext,
    params: &mut Vec<Option<DataType>>,
    target: Option<DataType>,
) -> ampdb_rows::Result<Scalar> {
    let mut binder = Binder::new(context, params);
    let scalar = super::without_panic(|| Scalar::bind(&mut binder, written, table, target))?;
    *params = binder.params;
    Ok(scalar)
}

impl Scalar {
    fn bind(
        binder: &mut Binder,
        written: &ast::Expr,
        table: Option<(&Table, &Name)>,
        target: Option<DataType>,
    ) -> Result<Self> {
        let columns = table.iter().flat_map(|(table, _)| &table.columns);
        let fields = columns.map(|column| {
            Field::new(binder.fresh(column.name.as_str()).name, column.data_type.arrow(), true)
        });
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
        if let Some((table, alias)) = table {
            binder.enter_table(table, alias, &schema);
        }
        let value = binder.expr(written)?;
        let value = binder.round_for(value, target)?;
        refuse_aggregates(&value.expr, "this expression")?;
        refuse_redraws(&value.expr, "this place")?;
        if has_subquery(&value.expr) || !binder.preparations.is_empty() {
            return unsupported("a subquery in this place");
        }
        let data_type = match (value.kind, target) {
            (Type::Unknown, Some(target)) if !target.is_text() => target,
            (kind, _) => kind.settled(),
        };
        let expr = simplify_over(binder.cast(value, data_type)?.expr, schema.clone())?;
        let fixed = !contains(&expr, |part| matches!(part, Expr::Placeholder(_)));
        let compiled = fixed.then(|| Bindings::new(&[], &Row::new())?.compile(&expr, &schema)).transpose()?;
        Ok(Self { expr, compiled, schema, params: super::settled(&binder.params), data_type })
    }

    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// `rows` has all the table's columns, or none if there is no table.
    pub fn evaluate(&self, rows: &RecordBatch, params: &Row) -> ampdb_rows::Result<ArrayRef> {
        Ok(super::without_panic(|| {
            let columns = rows.columns()[..self.schema.fields().len()].to_vec();
            let rows = batch_of(self.schema.inner(), columns, rows.num_rows())?;
            match &self.compiled {
                Some(compiled) => evaluate(compiled, &rows),
                None => {
                    evaluate(&Bindings::new(&self.params, params)?.compile(&self.expr, &self.schema)?, &rows)
                }
            }
        })?)
    }
}
