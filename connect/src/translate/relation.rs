//! Relations: which file translates each, and those that need only a few lines.

use std::sync::Arc;

use headrace_plan::dataframe::{FrameId, FrameRelation};
use headrace_plan::expr::Call;
use headrace_plan::relation::{GroupBy, Select};
use headrace_plan::settings::CASE_SENSITIVE;
use headrace_plan::shorthand::{Steps, long};
use headrace_plan::{DataType, Error, Expr, Relation, Result};

use super::expr::{pattern_in, unaliased};
use super::{Translator, at, by_columns, derived, frame_id, input, required, shared, unsupported};
use crate::uses::Observation;
use crate::wire;
use crate::wire::expression::ExprType;
use crate::wire::relation::RelType;

impl Translator<'_> {
    pub(super) fn unidentified(&mut self, kind: &RelType, id: Option<FrameId>) -> Result<Relation> {
        match kind {
            RelType::Read(read) => self.read(read),
            RelType::LocalRelation(rows) => self.local(rows),
            RelType::CachedLocalRelation(rows) => self.cached_local(rows),
            RelType::ChunkedCachedLocalRelation(rows) => self.chunked_local(rows),
            RelType::CachedRemoteRelation(remote) => self.remote(remote),
            RelType::Catalog(call) => self.created_table(call),
            RelType::Range(range) => {
                let bounds = [range.start.unwrap_or(0), range.end, range.step];
                Ok(Relation::TableFunction(Box::new(Call::new("range", bounds.map(long)))))
            }
            RelType::UnresolvedTableValuedFunction(call) => {
                Ok(Relation::TableFunction(Box::new(Call::new(&call.function_name, self.exprs(&call.arguments)?))))
            }
            RelType::Parse(parse) => self.parse(parse),
            RelType::Sql(sql) => self.sql_query(sql, &[]),
            RelType::WithRelations(with) => self.with_relations(with),
            RelType::Project(project) => self.project(project),
            RelType::WithColumns(with) => self.with_columns(with),
            RelType::WithColumnsRenamed(rename) => self.rename(rename),
            RelType::ToDf(to) => self.with_names(to),
            RelType::ToSchema(to) => self.with_schema(to),
            RelType::Drop(drop) => self.drop(drop),
            RelType::SubqueryAlias(alias) => Ok(self.input(&alias.input)?.alias(&alias.alias)),
            RelType::Filter(filter) => self.filter(filter),
            RelType::Sort(sort) => self.sort(sort),
            RelType::Limit(own) => self.slice(&own.input, Some(own.limit), None),
            RelType::Offset(own) => self.slice(&own.input, None, Some(own.offset)),
            RelType::Tail(tail) => self.tail(tail),
            RelType::Deduplicate(distinct) => self.deduplicate(distinct),
            RelType::Aggregate(aggregate) => self.aggregate(aggregate),
            RelType::Join(join) => self.join(join),
            RelType::LateralJoin(join) => self.lateral_join(join),
            RelType::NearestByJoin(join) => self.nearest_join(join),
            RelType::SetOp(operation) => self.set_operation(operation),
            RelType::Zip(zip) => self.zip(zip),
            RelType::Unpivot(unpivot) => self.unpivot(unpivot),
            RelType::Transpose(transpose) => self.transpose(transpose),
            RelType::Sample(sample) => self.sample(sample),
            RelType::SampleBy(sample) => self.sample_by(sample),
            RelType::FillNa(fill) => self.fill_missing(fill),
            RelType::DropNa(drop) => self.drop_missing(drop),
            RelType::Replace(replace) => self.replace(replace),
            RelType::Describe(describe) => self.describe(describe),
            RelType::Summary(summary) => self.summary(summary),
            RelType::Crosstab(table) => self.crosstab(table),
            RelType::Cov(own) => self.of_pair(&own.input, "covar_samp", [&own.col1, &own.col2], 0.0),
            RelType::Corr(own) => self.of_pair(&own.input, "corr", [&own.col1, &own.col2], f64::NAN),
            RelType::ApproxQuantile(quantiles) => self.quantiles(quantiles),
            RelType::FreqItems(items) => self.frequent_items(items),
            RelType::CollectMetrics(metrics) => self.observe(metrics, id.unwrap_or_default()),
            // The planner chooses partitions and joins itself, and a watermark does nothing to a batch.
            RelType::Repartition(own) => self.input(&own.input),
            RelType::RepartitionByExpression(own) => self.repartition(own),
            RelType::Hint(own) => self.input(&own.input),
            RelType::WithWatermark(own) => self.input(&own.input),
            RelType::MapPartitions(map) => self.map_partitions(map),
            RelType::GroupMap(map) => self.group_map(map),
            RelType::CoGroupMap(map) => self.co_group_map(map),
            RelType::CommonInlineUserDefinedTableFunction(function) => self.python_table(function),
            RelType::ApplyInPandasWithState(_) => Err(unsupported("Structured Streaming")),
            RelType::CommonInlineUserDefinedDataSource(_) => {
                Err(unsupported("data sources that are written in Python"))
            }
            RelType::AsOfJoin(_) => Err(unsupported("as-of joins of DataFrames")),
            RelType::RelationChanges(_) => Err(unsupported("reading a table's changes")),
            RelType::MlRelation(_) => Err(unsupported("MLlib")),
            RelType::Extension(own) => Err(unsupported(&format!("the extension `{}`", own.type_url))),
            RelType::ShowString(_) | RelType::HtmlString(_) | RelType::Unknown(_) => {
                Err(unsupported("this DataFrame here"))
            }
        }
    }

    fn with_relations(&mut self, with: &wire::WithRelations) -> Result<Relation> {
        let root = required(with.root.as_deref())?;
        if let Some(RelType::Sql(sql)) = &root.rel_type {
            return self.sql_query(sql, &with.references);
        }
        for reference in &with.references {
            let query = self.relation(reference)?;
            self.references.insert(required(frame_id(reference))?, query);
        }
        self.relation(root)
    }

    fn project(&mut self, project: &wire::Project) -> Result<Relation> {
        let source = project.input.as_deref().map_or(Ok(Relation::OneRow), |source| self.relation(source))?;
        let flags = if self.state.engine.settings.flag(&CASE_SENSITIVE) { "" } else { "(?i)" };
        let mut items = Vec::new();
        for expr in &project.expressions {
            items.push(match &expr.expr_type {
                Some(ExprType::UnresolvedRegex(regex)) if let Some(pattern) = pattern_in(&regex.col_name) => {
                    let regex = fancy_regex::Regex::new(&format!("{flags}^(?:{pattern})$"));
                    Err(regex.map_err(|error| {
                        Error::invalid(format!("`{pattern}` is not a regular expression: {error}."))
                    })?)
                }
                _ => Ok(self.with_partitions(project.input.as_deref(), |own| own.item(expr))?),
            });
        }
        if items.iter().all(Result::is_ok) {
            return Ok(source.select(items.into_iter().flatten().collect()));
        }
        Ok(by_columns(source, move |fields, _| {
            let expanded = |item: &Result<Expr, fancy_regex::Regex>| match item {
                Ok(item) => vec![item.clone()],
                Err(regex) => (0..fields.len())
                    .filter(|index| regex.is_match(&fields[*index].name).unwrap_or(false))
                    .map(at)
                    .collect(),
            };
            Ok(input(0).select(items.iter().flat_map(expanded).collect()))
        }))
    }

    fn with_columns(&mut self, with: &wire::WithColumns) -> Result<Relation> {
        let input = self.input(&with.input)?;
        let column = |alias: &wire::expression::Alias| {
            let value = self.with_partitions(with.input.as_deref(), |own| own.operand(&alias.expr))?;
            Ok((alias.name.join("."), unaliased(value)))
        };
        Ok(input.set_all(with.aliases.iter().map(column).collect::<Result<_>>()?))
    }

    #[allow(deprecated, reason = "PySpark 3.5 sends the map")]
    fn rename(&mut self, rename: &wire::WithColumnsRenamed) -> Result<Relation> {
        let mut names: Vec<_> =
            rename.renames.iter().map(|own| (own.col_name.clone(), own.new_col_name.clone())).collect();
        let unordered = &rename.rename_columns_map;
        if names.is_empty() && unordered.iter().any(|(old, new)| old != new && unordered.contains_key(new)) {
            return Err(unsupported(
                "renames that depend on their order, which this client does not send; rename one at a time",
            ));
        }
        names.extend(unordered.clone().into_iter().filter(|_| rename.renames.is_empty()));
        Ok(Relation::Rename { input: Box::new(self.input(&rename.input)?), names, strict: false })
    }

    fn drop(&mut self, drop: &wire::Drop) -> Result<Relation> {
        let input = self.input(&drop.input)?;
        Ok(Relation::from(FrameRelation::Without { input, columns: self.exprs(&drop.columns)? })
            .without(&drop.column_names))
    }

    fn slice(
        &mut self,
        input: &Option<Box<wire::Relation>>,
        limit: Option<i32>,
        offset: Option<i32>,
    ) -> Result<Relation> {
        Ok(Relation::Limit {
            input: Box::new(self.input(input)?),
            limit: limit.map(Expr::int),
            offset: offset.map(Expr::int),
        })
    }

    fn tail(&mut self, tail: &wire::Tail) -> Result<Relation> {
        let wanted = tail.limit;
        Ok(derived([self.input(&tail.input)?], move |analysis| {
            let count = input(0).select(vec![Expr::call("count", [Expr::star()]).cast(DataType::String)]);
            let rows = analysis.texts(&count, 1)?.concat().pop().flatten().and_then(|text| text.parse::<i32>().ok());
            let rows = rows.ok_or_else(|| unsupported("`tail` of more than 2,147,483,647 rows"))?;
            let offset = Some(Expr::int(rows.saturating_sub(wanted).max(0)));
            Ok(Relation::Limit { input: Box::new(input(0)), limit: Some(Expr::int(wanted)), offset })
        }))
    }

    fn deduplicate(&mut self, distinct: &wire::Deduplicate) -> Result<Relation> {
        let source = self.input(&distinct.input)?;
        if distinct.within_watermark() {
            return Err(unsupported("Structured Streaming"));
        }
        if distinct.all_columns_as_keys() {
            return Ok(Relation::Select(Box::new(Select {
                distinct: true,
                ..Select::new(source, vec![Expr::star()])
            })));
        }
        let names = distinct.column_names.clone();
        Ok(by_columns(source, move |fields, analysis| {
            let mut keys = Vec::new();
            for name in &names {
                let before = keys.len();
                keys.extend((0..fields.len()).filter(|index| analysis.same_name(&fields[*index].name, name)).map(at));
                if keys.len() == before {
                    return Err(super::combine::not_among(name, fields));
                }
            }
            Ok(FrameRelation::Deduplicate { input: input(0), keys }.into())
        }))
    }

    /// Only checks the keys.
    fn repartition(&mut self, repartition: &wire::RepartitionByExpression) -> Result<Relation> {
        let source = self.input(&repartition.input)?;
        let key = |key: &wire::Expression| match &key.expr_type {
            Some(ExprType::SortOrder(order)) => self.operand(&order.child),
            _ => self.expr(key),
        };
        let by = repartition.partition_exprs.iter().map(key).collect::<Result<_>>()?;
        let body = Relation::Repartition { input: Box::new(input(0)), by };
        Ok(FrameRelation::Reaching { input: source, body }.into())
    }

    fn observe(&mut self, observed: &wire::CollectMetrics, frame: FrameId) -> Result<Relation> {
        let source = shared(self.input(&observed.input)?);
        let select = Select::new(source.clone(), self.items(&observed.metrics)?);
        let metrics = Relation::Select(Box::new(Select { group_by: Some(GroupBy::Keys(Vec::new())), ..select }));
        self.uses.observations.push(Arc::new(Observation { frame, name: observed.name.clone(), metrics }));
        Ok(source)
    }
}
