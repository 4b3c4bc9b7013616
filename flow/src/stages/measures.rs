//! Stages that compute a number: cut decimals, distances and entropies.

use headrace_plan::shorthand::{NULL, Steps, any, binary, boolean, case, double, lambda, unary, when, within};
use headrace_plan::{DataType, Expr, Relation, Result};

use super::{IN, OUT, Stage};

const EARTH_RADIUS_KM: f64 = 6371.0;
const MAX_LATITUDE: f64 = 85.05;
const MAX_LONGITUDE: f64 = 180.0;

fn cut(value: Expr, places: i16, away_from_zero: bool) -> Expr {
    Expr::call("flow_truncate", [value.cast(DataType::Double), Expr::int(places.into()), boolean(away_from_zero)])
}

pub fn truncate(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let round_up = stage.params.either("roundUp", "booleanParam")?.map_or(Ok(false), |flag| flag.flag())?;
    let value = cut(stage.column(IN)?, stage.params.number_or("decimalOffset", 2)?, round_up);
    Ok(input.set(stage.params.name(OUT)?, value))
}

/// In degrees: one point's latitude and longitude, then the other's.
type Points = [Expr; 4];

fn any_null(points: &Points) -> Expr {
    any(points.iter().map(|degrees| unary("isnull", degrees.clone())))
}

/// Haversine kilometres.
fn kilometres(points: &Points) -> Expr {
    let [lat1, lon1, lat2, lon2] = points.clone().map(|degrees| unary("radians", degrees));
    let haversine =
        |from, to| Expr::call("pow", [unary("sin", binary(binary(to, "-", from), "/", double(2.0))), double(2.0)]);
    let cosines = binary(unary("cos", lat1.clone()), "*", unary("cos", lat2.clone()));
    let chord = binary(haversine(lat1, lat2), "+", binary(cosines, "*", haversine(lon1, lon2)));
    // Rounding can take opposite points just past 1.
    let half_angle = unary("asin", unary("sqrt", Expr::call("least", [chord, double(1.0)])));
    binary(double(2.0 * EARTH_RADIUS_KM), "*", half_angle)
}

pub fn cut_distance(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let places = stage.params.number_or("decimalOffset", 3)?;
    let point = |key| -> Result<[Expr; 2]> {
        let item = stage.params.need(key)?;
        let coordinate = |name: &str| stage.column_in(item, name.trim()).map(|column| cut(column, places, false));
        match item.text()?.split(',').collect::<Vec<_>>()[..] {
            [latitude, longitude] => Ok([coordinate(latitude)?, coordinate(longitude)?]),
            _ => Err(item.invalid(format!("`{key}` must name two columns, as in `lat, lon`."))),
        }
    };
    let ([lat1, lon1], [lat2, lon2]) = (point("sourcePoint")?, point("targetPoint")?);
    let points = [lat1, lon1, lat2, lon2];
    let limits = [MAX_LATITUDE, MAX_LONGITUDE].into_iter().cycle();
    let is_off_map =
        any(points.iter().zip(limits).map(|(at, limit)| binary(unary("abs", at.clone()), ">", double(limit))));
    let rounded = Expr::call("round", [kilometres(&points), Expr::int(places.into())]);
    let distance = case(vec![(any_null(&points), NULL), (is_off_map, double(0.0))], rounded);
    Ok(input.set(stage.params.name_or(OUT, "distance")?, distance))
}

pub fn distance(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let degrees = |key| stage.column(key).map(|column| column.cast(DataType::Double));
    let points = [degrees("lat1_col")?, degrees("lon1_col")?, degrees("lat2_col")?, degrees("lon2_col")?];
    let distance = case(vec![(any_null(&points), NULL)], kilometres(&points));
    Ok(input.set(stage.params.name("output_col")?, distance.cast(DataType::Float)))
}

/// `p·log2(p)`, or NULL unless `p` is positive.
fn information(p: Expr) -> Expr {
    binary(p.clone(), "*", unary("log2", p))
}

fn or_zero(value: Expr) -> Expr {
    Expr::call("coalesce", [value, double(0.0)])
}

pub fn array_entropy(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let (total, p) = ("__flow_total", "__flow_p");
    let step = binary(Expr::column(total), "-", or_zero(information(Expr::column(p))));
    let step = lambda(&[total, p], step);
    let shares = stage.column("input_col")?.cast(DataType::array(DataType::Double));
    let entropy = or_zero(Expr::call("aggregate", [shares, double(0.0), step]));
    Ok(input.set(stage.params.name("output_col")?, entropy.cast(DataType::Float)))
}

/// Uses windows, not a join to the sums, so that the input is read once. Each row that passes carries an equal part of
/// its group's term.
pub fn group_entropy(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    const PASSES: &str = "__flow_passes";
    const TERM: &str = "__flow_term";
    let pair = [stage.column("idCol")?, stage.column_or("frequencyCol", "day")?];
    let group: Vec<Expr> = pair.iter().cloned().chain(stage.columns("groupByCols")?).collect();
    let passes = Expr::call("coalesce", [stage.filter_expression()?.unwrap_or(boolean(true)), boolean(false)]);
    let if_passing = |value| when(Expr::column(PASSES), value);

    let amount = if_passing(stage.column("entityCol")?);
    let sum_over = |keys: &[Expr]| within("sum", amount.clone(), keys).cast(DataType::Double);
    let share = Expr::call("try_divide", [sum_over(&group), sum_over(&pair)]);
    let term = Expr::call("try_divide", [information(share), within("count", if_passing(Expr::int(1)), &group)]);

    let entropy = binary(double(0.0), "-", or_zero(within("sum", if_passing(Expr::column(TERM)), &pair)));
    let has_no_pair = any(pair.iter().map(|key| unary("isnull", key.clone())));
    let entropy = case(vec![(unary("not", Expr::column(PASSES)), double(0.0)), (has_no_pair, NULL)], entropy);
    Ok(input.set(PASSES, passes).set(TERM, term).set(stage.params.name("entropyCol")?, entropy).without([PASSES, TERM]))
}
