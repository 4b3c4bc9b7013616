name: group
description: group by the key, write every group
input: {kind: hive_table, value: events}
tasks:
- stages:
  - sql: |
      SELECT user_id, count(*) AS events, sum(amount) AS spend, avg(quantity) AS mean_quantity, max(ts) AS last_seen
      FROM __THIS__
      GROUP BY user_id
