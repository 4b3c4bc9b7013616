name: join
description: join to the dimension, then group
input: {kind: hive_table, value: events}
tasks:
- stages:
  - sql: |
      SELECT u.segment, e.event_type, count(*) AS events, sum(e.amount) AS spend
      FROM __THIS__ e JOIN users u ON e.user_id = u.user_id
      GROUP BY u.segment, e.event_type
