name: latest
description: latest row of each key, write them
input: {kind: hive_table, value: events}
tasks:
- stages:
  - add_column: {name: recency, expr: "row_number() OVER (PARTITION BY user_id ORDER BY ts DESC, event_id DESC)"}
  - filter: recency = 1
  - select: [user_id, event_id, event_type, amount, ts]
