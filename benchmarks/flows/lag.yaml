name: lag
description: lag over each key, then a 40-row sum
input: {kind: hive_table, value: events}
tasks:
- stages:
  - add_column: {name: previous, expr: "lag(amount) OVER (PARTITION BY user_id ORDER BY ts, event_id)"}
  - sql: |
      SELECT event_type, country, sum(abs(amount - previous)) AS movement, count(previous) AS followers
      FROM __THIS__
      GROUP BY event_type, country
