use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::data::{KEYS, table};
use super::{PIPELINED, SPILLING, STAGED, Setup, check};

const EVERY_WAY: [Setup; 3] = [PIPELINED, STAGED, SPILLING];
const ROWS: usize = 6000;
/// The keys that DataFusion's window operators can compare.
const FLAT_KEYS: &[&str] = KEYS.split_at(12).0;

/// Those that it accepts in ORDER BY.
const SORT_KEYS: &[&str] = KEYS.split_at(11).0;

/// The seed's own key, so that each is tried, and up to two more.
fn keys(seed: u64, random: &mut StdRng, among: &[&'static str]) -> String {
    let more = random.random_range(0..3);
    [&among[seed as usize % among.len()]].into_iter().chain(among.choose_multiple(random, more)).unique().join(", ")
}

fn order(seed: u64, random: &mut StdRng, keys: &str) -> String {
    let columns = self::keys(seed * 5 + 3, random, SORT_KEYS);
    let columns = columns.split(", ").filter(|column| !keys.contains(column)).chain(["id % 2"]);
    let directions = ["ASC NULLS FIRST", "ASC NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"];
    columns.map(|column| format!("{column} {}", directions.choose(random).unwrap())).join(", ")
}

#[tokio::test]
async fn aggregates_and_distinct_match_datafusion() {
    let mut spilled = 0;
    for seed in 0..KEYS.len() as u64 {
        let (tables, keys) = ([table(seed, ROWS)], keys(seed, &mut StdRng::seed_from_u64(seed), &KEYS));
        let sql = format!(
            "SELECT {keys}, count(*), count(few), sum(real), avg(small), sum(money), min(many), max(time), \
             sum(id) FILTER (WHERE flag), median(real), array_sort(array_agg(small)) FROM t GROUP BY {keys}"
        );
        spilled += check(&tables, &sql, "FinishExec: aggregate", &EVERY_WAY).await;
        check(&tables, &format!("SELECT DISTINCT {keys} FROM t"), "FinishExec: aggregate", &EVERY_WAY).await;
    }
    assert!(spilled > 0);
}

#[tokio::test]
async fn every_column_crosses_the_exchange_unchanged() {
    for (seed, rows) in [0, 1, 2, 70, ROWS].into_iter().enumerate() {
        let tables = [table(seed as u64, rows)];
        check(&tables, "SELECT DISTINCT * FROM t", "FinishExec", &EVERY_WAY).await;
        check(&tables, "SELECT *, count(*) OVER (PARTITION BY id % 100) FROM t", "FinishExec", &EVERY_WAY).await;
        check(&tables, "SELECT small, count(*) FROM t GROUP BY small", "FinishExec", &EVERY_WAY).await;
    }
}

#[tokio::test]
async fn windows_match_datafusion() {
    let mut spilled = 0;
    for seed in 0..FLAT_KEYS.len() as u64 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (tables, keys) = ([table(seed, ROWS)], keys(seed, random, FLAT_KEYS));
        let order = order(seed, random, &keys);
        let with_ties = format!(
            "SELECT id, rank() OVER w, dense_rank() OVER w, cume_dist() OVER w, sum(real) OVER w, max(few) OVER w, \
             count(small) OVER (PARTITION BY {keys}) FROM t WINDOW w AS (PARTITION BY {keys} ORDER BY {order})"
        );
        let total = format!("PARTITION BY {keys} ORDER BY {order}, id");
        let without = format!(
            "SELECT id, row_number() OVER w, lag(many) OVER w, lead(real, 2, 0.5) OVER w, lag(list, -1) OVER w, \
             lag(small, 0) OVER w, ntile(3) OVER w, first_value(few) OVER w, \
             avg(real) OVER ({total} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING), \
             count(few) OVER ({total} ROWS BETWEEN 3 FOLLOWING AND 4 FOLLOWING), \
             sum(id) OVER ({total} ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING), \
             sum(money) OVER ({total} ROWS UNBOUNDED PRECEDING) FROM t WINDOW w AS ({total})"
        );
        for sql in [with_ties, without] {
            spilled += check(&tables, &sql, "FinishExec: window", &EVERY_WAY).await;
        }
    }
    assert!(spilled > 0);
}

#[tokio::test]
async fn window_clauses_without_a_quick_path_are_honoured() {
    let sql = "SELECT id, lag(real) IGNORE NULLS OVER w, lead(real) IGNORE NULLS OVER w, sum(id) FILTER (WHERE flag) OVER w \
               FROM t WINDOW w AS (PARTITION BY skewed ORDER BY id)";
    // Not staged, since DataFusion's own encoding drops these clauses.
    check(&[table(1, ROWS)], sql, "FinishExec: window", &[PIPELINED]).await;
}

#[tokio::test]
async fn top_rows_match_datafusion() {
    for seed in 0..FLAT_KEYS.len() as u64 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (tables, keys) = ([table(seed, ROWS)], keys(seed, random, FLAT_KEYS));
        let order = order(seed, random, &keys);
        for (function, last) in [("row_number", ", id"), ("rank", ""), ("dense_rank", "")] {
            let (filter, most) =
                *[("r = 1", 1), ("r < 2", 1), ("3 >= r AND flag", 3), ("r = 2", 2)].choose(random).unwrap();
            let sql = format!(
                "SELECT * FROM (SELECT *, CAST({function}() OVER (PARTITION BY {keys} ORDER BY {order}{last}) AS INT) r FROM t) \
                 WHERE {filter}"
            );
            check(&tables, &sql, &format!("top={most}"), &EVERY_WAY).await;
        }
    }
}

#[tokio::test]
async fn a_rank_filter_drops_no_row_that_another_function_needs() {
    let sql = "SELECT * FROM (SELECT id, row_number() OVER w r, lead(id) OVER w FROM t \
               WINDOW w AS (PARTITION BY skewed ORDER BY id)) WHERE r = 1";
    check(&[table(2, ROWS)], sql, "FinishExec: window", &[PIPELINED]).await;
}

#[tokio::test]
async fn a_key_larger_than_memory_is_sorted_on_disk() {
    let tables = [table(3, 150_000)];
    let short = Setup { memory: Some(3 << 20), ..PIPELINED };
    let over = "OVER (PARTITION BY id % 10 / 9 ORDER BY many, id)";
    assert!(check(&tables, &format!("SELECT id, few, lag(real) {over} FROM t"), "FinishExec", &[short]).await > 0);
    let sql = format!("SELECT * FROM (SELECT *, row_number() {over} r FROM t) WHERE r <= 5000");
    check(&tables, &sql, "top=5000", &[short]).await;
}

#[tokio::test]
async fn joins_match_datafusion() {
    let mut spilled = 0;
    for seed in 0..2 * KEYS.len() as u64 {
        let random = &mut StdRng::seed_from_u64(seed);
        let sizes = [(400, 900), (1500, 200), (0, 50), (700, 700)][seed as usize % 4];
        let tables = [table(seed, sizes.0), table(seed + 100, sizes.1)];
        let keys = keys(seed / 2, random, FLAT_KEYS);
        let equals = ["=", "=", "IS NOT DISTINCT FROM"].choose(random).unwrap();
        let mut on = keys.split(", ").map(|key| format!("(t.{key} {equals} u.{key})")).join(" AND ");
        if random.random_bool(0.5) {
            on += " AND t.real < u.real";
        }
        let pairs = ["INNER", "LEFT", "RIGHT", "FULL"]
            .map(|kind| format!("t.id, t.many, u.id, u.list FROM t {kind} JOIN u ON {on}"));
        let singles = ["LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"]
            .map(|kind| format!("id, few FROM t {kind} JOIN u ON {on}"));
        let mark = format!("id FROM t WHERE flag OR EXISTS (SELECT 1 FROM u WHERE {on})");
        for query in [pairs.choose(random).unwrap(), singles.choose(random).unwrap(), &mark] {
            spilled += check(&tables, &format!("SELECT {query}"), "FinishExec: join", &EVERY_WAY).await;
            let broadcasting = [PIPELINED, STAGED].map(|setup| Setup { broadcast_limit: 1 << 30, ..setup });
            check(&tables, &format!("SELECT {query}"), "Exec: join", &broadcasting).await;
        }
    }
    assert!(spilled > 0);
}

#[tokio::test]
async fn a_hot_key_on_both_sides_is_joined_in_parts() {
    let tables = [table(4, 9000), table(5, 9000)];
    for kind in ["INNER", "FULL"] {
        let sql = format!(
            "SELECT t.small, count(*), sum(t.id), sum(u.id), max(t.many), max(u.many) \
             FROM t {kind} JOIN u ON t.skewed = u.skewed AND t.id + u.id < 6000 GROUP BY t.small"
        );
        check(&tables, &sql, "FinishExec: join", &[SPILLING]).await;
    }
}

#[tokio::test]
async fn distinct_aggregates_match_datafusion() {
    let calls = [
        "count(DISTINCT many)",
        "count(DISTINCT skewed), sum(DISTINCT skewed), count(*), sum(money), max(few)",
        "count(DISTINCT few), count(DISTINCT time), sum(DISTINCT small), count(flag)",
        "count(DISTINCT small) FILTER (WHERE flag), count(DISTINCT small), avg(real), sum(id) FILTER (WHERE flag)",
        "count(DISTINCT few), avg(real)",
    ];
    for (rows, calls) in [0, ROWS].into_iter().cartesian_product(calls) {
        let tables = [table(6, rows)];
        check(&tables, &format!("SELECT {calls} FROM t"), "keys=[", &[PIPELINED, STAGED]).await;
        check(
            &tables,
            &format!("SELECT few, id % 3, {calls} FROM t GROUP BY 1, 2"),
            "__distinct",
            &[PIPELINED, STAGED],
        )
        .await;
    }
}

#[tokio::test]
async fn broadcast_joins_match_datafusion() {
    let tables = [table(7, 3000), table(8, 700)];
    let broadcasting = [PIPELINED, STAGED].map(|setup| Setup { broadcast_limit: 1 << 30, ..setup });
    let conditions = [
        "t.skewed = u.id",
        "t.id = 700 - u.id",
        "t.small = u.small",
        "t.wide = u.wide AND t.few = u.few",
        "t.many = u.many",
        "t.list = u.list",
        "t.pair = u.pair",
    ];
    for (on, kind) in conditions.into_iter().cartesian_product(["INNER", "LEFT"]) {
        let sql =
            format!("SELECT t.id, u.id, u.few, u.many FROM t {kind} JOIN u ON {on} AND (u.few > t.many OR t.flag)");
        check(&tables, &sql, "BroadcastJoinExec", &broadcasting).await;
    }
}

#[tokio::test]
async fn a_window_over_the_opposite_order_survives_encoding() {
    let sql =
        "SELECT id, r, lead(real, 2) OVER (ORDER BY id) FROM (SELECT *, row_number() OVER (ORDER BY id DESC) r FROM t)";
    check(&[table(9, 20)], sql, "BoundedWindowAggExec", &[STAGED]).await;
}

#[tokio::test]
async fn every_window_function_of_a_key_larger_than_memory_matches_datafusion() {
    let tables = [table(10, 60_000)];
    let short = Setup { memory: Some(1 << 20), ..PIPELINED };
    let (ties, total) = ("PARTITION BY id % 10 / 8 ORDER BY small", "PARTITION BY id % 10 / 8 ORDER BY small, id");
    let all = "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";
    let queries = [
        "sum(real) OVER (PARTITION BY id % 10 / 8), count(few) OVER (PARTITION BY id % 10 / 8)".to_owned(),
        format!("percent_rank() OVER ({ties}), cume_dist() OVER ({ties}), dense_rank() OVER ({ties})"),
        format!("last_value(small) OVER ({ties} RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)"),
        format!(
            "ntile(7) OVER ({total}), last_value(few) OVER ({total} ROWS {all}), max(many) OVER ({total} ROWS {all}), \
             nth_value(real, 3) OVER ({total} ROWS BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING), lag(id) OVER ({total})"
        ),
    ];
    for functions in queries {
        check(&tables, &format!("SELECT id, many, {functions} FROM t"), "FinishExec: window", &[short]).await;
    }
    let remaining = format!("sum(id) OVER ({total} ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)");
    let expected = format!("sum(id) OVER ({total} ROWS {all}) - sum(id) OVER ({total} ROWS UNBOUNDED PRECEDING) + id");
    let wrong = format!("SELECT count(*) FROM (SELECT {remaining} a, {expected} b FROM t) WHERE a <> b");
    assert_eq!(short.run(&tables, &wrong).await.rows, ["0"]);
}

#[tokio::test]
async fn sorts_match_datafusion() {
    let mut spilled = 0;
    for seed in 0..SORT_KEYS.len() as u64 {
        let (tables, order) = ([table(seed, ROWS)], order(seed, &mut StdRng::seed_from_u64(seed), ""));
        let sql = format!("SELECT * FROM t ORDER BY {order}, id");
        spilled += check(&tables, &sql, "FinishExec: sort", &EVERY_WAY).await;
        let ranks = format!("SELECT id, rank() OVER w, percent_rank() OVER w FROM t WINDOW w AS (ORDER BY {order})");
        check(&tables, &ranks, "FinishExec: sort", &EVERY_WAY).await;
        let numbers =
            format!("SELECT id, row_number() OVER w, ntile(7) OVER w FROM t WINDOW w AS (ORDER BY {order}, id)");
        check(&tables, &numbers, "FinishExec: sort", &EVERY_WAY).await;
    }
    assert!(spilled > 0);
}

#[tokio::test]
async fn a_sort_key_larger_than_memory_is_streamed() {
    let tables = [table(11, 150_000)];
    let short = Setup { memory: Some(3 << 20), ..PIPELINED };
    let key = "CASE WHEN id % 5 = 0 THEN id ELSE 70000 END";
    check(&tables, &format!("SELECT id, many, rank() OVER (ORDER BY {key}) FROM t"), "FinishExec: sort", &[short])
        .await;
}

#[tokio::test]
async fn windows_without_keys_match_datafusion() {
    let tables = [table(12, ROWS)];
    let queries = [
        ("*, sum(real) OVER (), count(few) OVER (), max(many) OVER (), avg(money) OVER ()", "FinishExec: totals"),
        ("id, lag(few) OVER (ORDER BY real, id), sum(small) OVER (ORDER BY real, id)", "FinishExec: sort"),
        ("id, cume_dist() OVER (ORDER BY few DESC)", "FinishExec: sort"),
        (
            "id, dense_rank() OVER (ORDER BY few DESC) FROM t UNION ALL SELECT 0, row_number() OVER ()",
            "FinishExec: window",
        ),
    ];
    for (columns, marker) in queries {
        check(&tables, &format!("SELECT {columns} FROM t"), marker, &EVERY_WAY).await;
    }
}
