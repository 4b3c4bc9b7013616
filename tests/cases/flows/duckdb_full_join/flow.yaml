name: duckdb_full_join
input: {kind: parquet, value: data/events.parquet}
tasks:
- engine: duckdb
  stages:
  - type: transformer
    class_name: JoinTablesByExpr
    params:
      select_stm: DISTINCT a.event_type, u.* EXCLUDE (referrer)
      tables:
      - {table: shop.users, alias: u, joinType: full_outer, joinExpression: a.user_id = u.user_id AND a.amount > 400}
