//! Seeded trees of joins, which the rules reorder, reduce and share.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::data::table;
use super::{PIPELINED, STAGED, Setup, check};

const BROADCASTING: Setup = Setup { broadcast_limit: 1 << 30, ..PIPELINED };

#[tokio::test]
async fn reordered_joins_match_datafusion() {
    for seed in 0..60 {
        let random = &mut StdRng::seed_from_u64(seed);
        let tables = [table(seed, 1500), table(seed + 100, 120)];
        let count = if seed % 10 == 0 { 12 } else { random.random_range(3..7) };
        let (mut sql, mut visible) = ("t a0".to_owned(), vec![0]);
        for number in 1..count {
            let input = [
                "t",
                "u",
                "(SELECT * FROM t WHERE small > 5)",
                "(SELECT max(id) id, skewed, min(small) small, sum(real) real FROM t GROUP BY skewed)",
            ];
            let kind =
                *["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT SEMI JOIN", "LEFT ANTI JOIN"].choose(random).unwrap();
            let (key, other) =
                (["id", "id", "skewed", "small"].choose(random).unwrap(), visible.choose(random).unwrap());
            let mut on = format!("a{number}.id = a{other}.{key}");
            let other = visible.choose(random).unwrap();
            match random.random_range(0..8) {
                0 => on += &format!(" AND a{number}.real <= a{other}.real"),
                1 => on += &format!(" AND abs(a{number}.real + a{other}.real) > 9"),
                2 => on += &format!(" AND a{number}.id = a{other}.id"),
                _ => {}
            }
            sql += &format!(" {kind} {} a{number} ON {on}", input.choose(random).unwrap());
            visible.extend((!kind.contains("SEMI") && !kind.contains("ANTI")).then_some(number));
        }
        let columns = visible.iter().map(|number| format!("a{number}.real AS r{number}")).join(", ");
        let setups = [PIPELINED, BROADCASTING, Setup { broadcast_limit: 2000, ..PIPELINED }];
        check(&tables, &format!("SELECT a0.id, {columns} FROM {sql}"), "Exec: join", &setups).await;
    }
}

#[tokio::test]
async fn shared_rows_match_datafusion_even_when_spilled() {
    let tables = [table(1, 9000), table(2, 40)];
    let twice =
        "WITH g AS (SELECT id, max(many) m FROM t GROUP BY id) SELECT * FROM g UNION ALL SELECT id + 1, m FROM g";
    let spilled =
        check(&tables, twice, "SharedExec", &[PIPELINED, Setup { memory: Some(256 << 10), ..PIPELINED }]).await;
    assert!(spilled > 0);
    let reduced =
        "SELECT u.id, n FROM u LEFT JOIN (SELECT skewed, count(*) n FROM t GROUP BY skewed) g ON u.id = g.skewed";
    check(&tables, reduced, "type=RightSemi", &[Setup { broadcast_limit: 2000, ..PIPELINED }]).await;
}

#[tokio::test]
async fn a_broadcast_side_beyond_memory_matches_datafusion() {
    let tables = [table(3, 6000), table(4, 5000)];
    let setups = [PIPELINED, STAGED].map(|setup| Setup { broadcast_limit: 1 << 30, memory: Some(512 << 10), ..setup });
    for query in ["t.id, u.many FROM t JOIN u", "t.id, u.many FROM t LEFT JOIN u", "t.id FROM t LEFT ANTI JOIN u"] {
        check(&tables, &format!("SELECT {query} ON t.skewed = u.id"), "BroadcastJoinExec", &setups).await;
    }
}
